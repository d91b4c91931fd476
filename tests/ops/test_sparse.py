"""What sparse tensors promise beyond PyTorch's values: checked indices, kept tables, and the same bits."""

import copy
import io
import pickle

import pytest

import rushlight as rl
from rushlight import _C, nn, sparse
from rushlight.testing import assert_close

pytestmark = pytest.mark.any_device
LAYOUTS = pytest.mark.parametrize("layout", [rl.sparse_coo, rl.sparse_csr, rl.sparse_csc], ids=str)


def thinned(*shape, share=0.4):
    return rl.randn(shape) * (rl.rand(shape) < share)


def parts():
    return rl.tensor([0, 2, 2, 3]), rl.tensor([0, 3, 1]), rl.tensor([1.0, 2, 3])


@pytest.mark.parametrize(
    ("starts", "columns", "said"),
    [
        ([1, 2, 2, 3], [0, 3, 1], "start with 0"),
        ([0, 2, 2, 4], [0, 3, 1], "end with the number of values"),
        ([0, 9, 2, 3], [0, 3, 1], "never decrease"),
        ([0, -1, 2, 3], [0, 3, 1], "never decrease"),
        ([0, 2, 2, 3], [0, 4, 1], "out of bounds"),
        ([0, 2, 2, 3], [0, -1, 1], "out of bounds"),
        ([0, 2, 3], [0, 3, 1], "do not make a tensor"),
        ([0, 2, 2, 2], [0, 3], "do not make a tensor"),
        ([0.0, 2, 2, 3], [0, 3, 1], "int32"),
    ],
)
def test_wrong_indices_are_refused_even_without_check_invariants(starts, columns, said):
    with pytest.raises(RuntimeError, match=said):
        rl.sparse_csr_tensor(starts, columns, [1.0, 2, 3], (3, 4), check_invariants=False)


def test_a_wide_index_does_not_wrap_into_bounds():
    with pytest.raises(RuntimeError, match="out of bounds"):
        rl.sparse_csr_tensor(rl.tensor([0, 1], dtype=rl.int32), [2**32], [1.0], (1, 2))


def test_the_order_is_checked_on_request():
    makers = [
        lambda **options: rl.sparse_csr_tensor([0, 2], [1, 0], [1.0, 2], **options),
        lambda **options: rl.sparse_csc_tensor([0, 2], [1, 1], [1.0, 2], **options),
        lambda **options: rl.sparse_coo_tensor([[1, 0]], [1.0, 2], is_coalesced=True, **options),
    ]
    for make in makers:
        with sparse.check_sparse_tensor_invariants():
            make(check_invariants=False)
            with pytest.raises(RuntimeError, match="sorted and distinct"):
                make()
        with pytest.raises(RuntimeError, match="sorted and distinct"):
            sparse.check_sparse_tensor_invariants()(make)()
        assert make().to_dense().sum() == 3 and not sparse.check_sparse_tensor_invariants.is_enabled()


USES = [
    lambda a: a @ rl.ones(4, 2),
    lambda a: rl.ones(2, 3) @ a,
    lambda a: a @ a.t(),
    lambda a: sparse.mm(a, rl.ones(4, 2), "amax"),
    lambda a: sparse.sampled_addmm(a, rl.ones(3, 2), rl.ones(2, 4)),
    lambda a: a.to_sparse_csc(),
]


@pytest.mark.parametrize("unseen", [False, pytest.param(True, marks=pytest.mark.cpu_only)])
@pytest.mark.parametrize("is_coo", [False, True])
def test_later_writes_to_the_indices_are_followed_and_checked(is_coo, unseen):
    for use in USES:
        starts, columns, values = parts()
        matrix = rl.sparse_csr_tensor(starts, columns, values, (3, 4))
        if is_coo:
            matrix = matrix.to_sparse_coo()
            columns = matrix._indices()[1]
        use(matrix)
        written = columns.data if unseen else columns
        written[1] = 2
        assert_close(use(matrix).to_dense(), use(matrix.clone()).to_dense())
        assert (matrix @ rl.eye(4))[0, 2] == 2
        written[1] = 10**12
        with pytest.raises(RuntimeError, match="out of bounds"):
            use(matrix)


def test_a_write_to_the_indices_before_backward_is_refused():
    starts, columns, values = parts()
    y = rl.sparse_csr_tensor(starts, columns, values, (3, 4)) @ rl.ones(4, 2, requires_grad=True)
    columns[0] = 2
    with pytest.raises(RuntimeError, match="inplace operation"):
        y.sum().backward()


@pytest.mark.cpu_only
def test_hooks_for_saved_tensors_cannot_reach_the_kernels_tables():
    matrix, x = thinned(6, 5).to_sparse_csc().requires_grad_(), rl.randn(5, 3, requires_grad=True)
    expected, saved = matrix.detach().to_dense() @ x, []
    own = {_C.storage_state(index)[0] for index in (matrix.ccol_indices(), matrix.row_indices())}
    with rl.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor) or tensor, lambda tensor: tensor):
        matrix @ x, sparse.mm(matrix, x, "amax"), matrix.to_sparse_csr(), matrix @ matrix.t()
    for tensor in saved:
        if tensor.dtype == rl.int64 and _C.storage_state(tensor)[0] not in own:
            tensor.data.fill_(10**12)
    assert_close(matrix @ x, expected)


@LAYOUTS
@pytest.mark.cpu_only
def test_an_unchanged_matrix_is_sorted_once(layout):
    matrix, x = thinned(6, 5).to_sparse(layout=layout), rl.randn(5, 3, requires_grad=True)

    def sorts_in_a_step():
        watch = _C.Watch()
        try:
            (matrix.t() @ (matrix.double() @ x.double()).float() + (x.t() @ matrix.t() @ matrix).t()).sum().backward()
            return sum(event.name == "Sort" for event in watch.take())
        finally:
            watch.stop()

    assert [sorts_in_a_step() for _ in range(2)] == [1, 0]


@pytest.mark.cpu_only
def test_the_tables_go_with_the_backward_pass(no_collector):
    x = rl.randn(300, 1, requires_grad=True)
    x.grad = rl.zeros(300, 1)
    before = rl.memory.stats().live_bytes
    loss = (rl.ones(300, 300).to_sparse_csr() @ x).sum()
    loss.backward()
    assert rl.memory.stats().live_bytes - before < 4096


@pytest.mark.cpu_only
def test_bits_do_not_depend_on_threads():
    edges, weights, x = rl.randint(3000, (2, 40000)), rl.randn(40000), rl.randn(3000, 21)
    results, before = [], rl.get_num_threads()
    try:
        for threads in (1, 3):
            rl.set_num_threads(threads)
            leaves = weights.clone().requires_grad_(), x.clone().requires_grad_()
            matrix = rl.sparse_coo_tensor(edges, leaves[0], (3000, 3000))
            y = matrix @ sparse.mm(matrix.to_sparse_csr(), leaves[1], "amax")
            results.append([y, *rl.autograd.grad(y.square().sum(), leaves)])
    finally:
        rl.set_num_threads(before)
    assert_close(*results, rtol=0, atol=0)


@LAYOUTS
def test_products_match_dense_ones(layout):
    dense = thinned(7, 6).requires_grad_()
    batch = rl.stack([dense, dense.flip(0)])
    for a, b in [(dense, rl.randn(6, 70)), (dense, rl.randn(6)), (dense, rl.randn(2, 6, 3)), (batch, rl.randn(6, 3))]:
        leaves, results = [dense, b.requires_grad_()], []
        for y in (a.to_sparse(layout=layout) @ b, a @ b):
            for_a, for_b = rl.autograd.grad(y.square().sum(), leaves, retain_graph=True)
            results.append([y, for_a * (dense != 0), for_b])
        assert_close(*results, rtol=1e-4, atol=1e-4)
    assert_close(rl.ones(3, 7) @ batch.to_sparse(layout=layout), rl.ones(3, 7) @ batch)


@pytest.mark.cpu_only
def test_a_product_of_sparse_matrices_is_worked_out_in_blocks():
    a, b = thinned(150, 120, share=0.9).double(), thinned(120, 130, share=0.9).double()
    product = a.to_sparse_csr() @ b.to_sparse()
    assert_close(product.to_dense(), a @ b)
    rl.sparse_csr_tensor(product.crow_indices(), product.col_indices(), product.values(), check_invariants=True)


@LAYOUTS
def test_reductions_and_softmax_take_every_layout(layout):
    dense, x = thinned(5, 4), rl.randn(4, 3)
    matrix, is_empty = dense.to_sparse(layout=layout), (dense == 0).all(1, keepdim=True)
    terms = (dense[..., None] * x).masked_fill(dense[..., None] == 0, -rl.inf)
    assert_close(sparse.mm(matrix, x, "amax"), terms.amax(1).masked_fill(is_empty, 0))
    assert_close(sparse.mm(matrix, x, "mean"), dense @ x / (dense != 0).sum(1, keepdim=True).clamp(min=1))
    assert_close(sparse.softmax(matrix, 1).to_dense(), dense.masked_fill(dense == 0, -rl.inf).softmax(1).nan_to_num())
    assert_close(sparse.sampled_addmm(matrix, dense, x @ x.t()).to_dense(), (dense + dense @ x @ x.t()) * (dense != 0))
    assert_close(sparse.log_softmax(matrix, -1), sparse.log_softmax(matrix, 1))
    assert_close(sparse.sum(matrix, 0).to_dense(), dense.sum(0))


def test_a_repeated_place_has_its_gradient_once():
    matrix = rl.sparse_coo_tensor([[0, 1, 0], [1, 0, 1]], [1.0, 2, 3], requires_grad=True)
    (matrix @ rl.tensor([5.0, 7])).sum().backward()
    assert matrix.grad.to_dense().tolist() == [[0, 7], [5, 0]]


@pytest.mark.parametrize("layout", [rl.sparse_csr, rl.sparse_csc], ids=str)
def test_copies_and_modules(layout):
    matrix = thinned(4, 5).to_sparse(layout=layout)
    module = nn.Module()
    module.register_buffer("adjacency", matrix)
    module.weight = nn.Parameter(matrix.clone())
    rl.save(module.state_dict(keep_vars=True), file := io.BytesIO())
    for other in (copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        other.adjacency.values().zero_()
        other.load_state_dict(rl.load(io.BytesIO(file.getvalue())))
        assert_close(other.double().state_dict(), {"weight": matrix.double(), "adjacency": matrix.double()})
    for _ in range(2):
        (module.weight @ rl.ones(5)).sum().backward()
    rl.optim.SGD(module.parameters(), lr=0.5).step()
    assert module.weight.grad.layout == layout
    assert_close(module.weight.detach().values(), matrix.values() - 1)
    module.weight.data.add_(module.weight.grad, alpha=0.5)
    assert_close(module.weight.detach(), matrix)


def test_meta_tensors():
    matrix = rl.sparse_csr_tensor(*parts(), (3, 4), device="meta", requires_grad=True)
    x = rl.ones(4, 2, device="meta", requires_grad=True)
    results = [matrix @ x, sparse.mm(matrix, x, "amin"), sparse.softmax(matrix, 0).to_sparse_csc() @ x]
    sum(results).sum().backward()
    assert x.grad.is_meta and (matrix.grad.layout, matrix.grad._nnz()) == (rl.sparse_csr, 3)


def test_a_traced_product_keeps_its_sizes_free():
    def propagate(edges, weights, x):
        matrix = rl.sparse_coo_tensor(edges, weights, (x.shape[0], x.shape[0])).to_sparse_csr()
        pooled = sparse.mm(matrix, x, "mean") + sparse.mm(sparse.softmax(matrix, 1), x, "amax")
        sampled = sparse.sampled_addmm(matrix.tanh(), x, x.t()) @ matrix.sgn()
        return pooled + sampled @ x + rl.sspaddmm(x.to_sparse(), matrix, x, beta=2)

    def graph(nodes, edges):
        return rl.randint(nodes, (2, edges)), rl.randn(edges), rl.randn(nodes, 3)

    traced, larger = rl.jit.trace(propagate, graph(5, 7)), graph(9, 20)
    assert_close(traced(*larger), propagate(*larger))


@pytest.mark.parametrize(
    ("source", "error", "said"),
    [
        ("rl.eye(2).to_sparse(layout=rl.sparse_bsr, blocksize=(1, 1))", NotImplementedError, "sparse_bsr is not"),
        ("rl.sparse_compressed_tensor(*parts(), layout=rl.sparse_bsc)", NotImplementedError, "sparse_bsc is not"),
        ("rl.stack([rl.eye(2), rl.ones(2, 2)]).to_sparse_csr()", RuntimeError, "as many values"),
        ("rl.ones(2).to_sparse_csr()", RuntimeError, "two sparse dimensions"),
        ("rl.segment_reduce(rl.ones(3), 'sum', offsets=rl.tensor([0, 4]))", RuntimeError, "lie within"),
        ("rl.segment_reduce(rl.ones(3), 'sum', lengths=rl.tensor([1, 1]))", RuntimeError, "add up"),
        ("csr.exp()", NotImplementedError, "to_dense"),
        ("csr.coalesce()", RuntimeError, "to_sparse_coo"),
        ("csr.row_indices()", RuntimeError, "sparse_csc"),
        ("csr ** 0", RuntimeError, "dense"),
        ("csr ** 1j", RuntimeError, "dense"),
        ("csr @ rl.ones(3, 2)", RuntimeError, "cannot be multiplied"),
        ("sparse.mm(csr, rl.ones(2, 2), 'prod')", RuntimeError, "reduce must be"),
        ("sparse.sampled_addmm(csr, rl.ones(2, 3), rl.ones(2, 2))", RuntimeError, "do not multiply"),
        ("csr.requires_grad_().clone().sin_()", RuntimeError, "cannot record"),
    ],
)
def test_refusals(source, error, said):
    with pytest.raises(error, match=said):
        eval(source, globals(), {"csr": rl.eye(2).to_sparse_csr()})
