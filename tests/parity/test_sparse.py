"""Sparse tensors beside PyTorch's. The operator samples reach us only as dense tensors."""

import io
import itertools

import numpy as np
import pytest

import rushlight as rl

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
pytestmark = pytest.mark.filterwarnings("ignore:.*(Sparse|sparse)")


def names(lib, dtype="float64", grad=False):
    """Matrices with an empty row and an empty column, in each layout, and dense operands for them."""
    rng = np.random.default_rng(0)

    def draw(*shape, mask=1):
        values = rng.uniform(-1, 1, shape) + (1j * rng.uniform(-1, 1, shape) if "complex" in dtype else 0)
        return lib.tensor(values * mask, dtype=getattr(lib, dtype))

    mask = np.array([[0, 1, 0, 1, 1], [0, 0, 0, 0, 0], [1, 1, 0, 0, 1], [0, 0, 0, 1, 0]])
    d, other = draw(4, 5, mask=mask), draw(4, 5, mask=mask[::-1])
    batch = draw(2, 4, 5, mask=np.stack([mask, mask[::-1]]))
    leaves = {"csr": d.to_sparse_csr(), "csc": d.to_sparse_csc(), "coo": d.to_sparse(), "other": other.to_sparse_csr()}
    leaves |= {"d": d, "batch": batch, "x": draw(5, 19), "y": draw(4, 19), "v": draw(3)}
    return {name: leaf.requires_grad_(grad) for name, leaf in leaves.items()}


PARTS = {
    "torch.sparse_csr": ("crow_indices", "col_indices", "values"),
    "torch.sparse_csc": ("ccol_indices", "row_indices", "values"),
    "torch.sparse_coo": ("indices", "values"),
}


def described(value):
    if isinstance(value, (tuple, list)):
        return [part for item in value for part in described(item)]
    if not hasattr(value, "layout"):
        return [(str(value), np.zeros(0))]
    value = value.detach().coalesce() if value.is_sparse else value.detach()
    parts = [getattr(value, name)() for name in PARTS.get(str(value.layout), ("clone",))]
    return [(f"{value.layout} {list(value.shape)} {part.dtype}", part.resolve_conj().numpy()) for part in parts]


def agree(program, tolerance=1e-9):
    for (kind, ours), (wanted, theirs) in zip(described(program(rl)), described(program(torch)), strict=True):
        assert (kind, ours.shape) == (wanted, theirs.shape)
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


def evaluated(source, lib, leaves):
    def narrow(matrix):
        return lib.sparse_csr_tensor(matrix.crow_indices().int(), matrix.col_indices().int(), matrix.values(), (4, 5))

    return eval(f"({source},)", {"lib": lib, "sparse": lib.sparse, "narrow": narrow, **leaves})


@pytest.mark.parametrize(
    "source",
    [
        "[(s.is_sparse, s.is_sparse_csr, s._nnz(), s.sparse_dim(), s.dense_dim()) for s in (csr, csc, coo)]",
        "[s.to_sparse(layout=own.layout) for s in (d, csr, csc, coo) for own in (d, csr, csc, coo)]",
        "csr.t(), csc.mT, csr.transpose(1, 0).t(), csr.clone(), csc.float(), lib.zeros_like(csr), csr.clone().zero_()",
        "narrow(csr), narrow(csr).to_sparse_csc(), narrow(csr).to_sparse(), narrow(csr) @ x, narrow(csr) * 2",
        "narrow(csr) + narrow(other), csr + other, csr + csr, d + csr, csr.add(other, alpha=3), csr * d, -csr",
        "batch.to_sparse_csr(), batch.to_sparse_csc(), batch.to_sparse_csr().to_sparse(), batch.to_sparse_csr().mT",
        "batch.to_sparse_csr(1), batch.to_sparse_csc(dense_dim=1).to_dense(), batch.to_sparse_csr()._nnz()",
        "d[:0].to_sparse_csr(), (d * 0).to_sparse_csc(), (d * 0).to_sparse_csr() @ x",
        "lib.sparse_coo_tensor(size=(2, 3)), lib.relu(csr), coo.clone().sin_()",
        "lib.sparse_csr_tensor([0, 1, 2], [0, 5], [1, 2]), lib.sparse_csc_tensor([0, 1, 2], [0, 5], [[1.0], [2.0]])",
        "lib.sparse_compressed_tensor([[0, 1], [0, 1]], [[2], [0]], [[1], [2]], layout=lib.sparse_csr, dtype=lib.half)",
        "lib.sparse_csr_tensor([0, 3], [1, 0, 1], v, (1, 5)) @ x",
        "lib.sparse_csr_tensor([0, 3], [1, 0, 1], v).to_dense()",
        "coo @ coo.t(), lib.addmm(y[:, :4], csr, other.t()), x.t() @ csr.t()",
        "lib.bmm(batch.to_sparse(), x.expand(2, 5, 19)), y[:, 0] @ csr, lib.mv(csr, x[:, 0]), coo.long() @ x.long()",
        "lib.smm(coo, x), coo.smm(x), lib.hspmm(coo, x), lib.sspaddmm(y.to_sparse(), coo, x, beta=2, alpha=3)",
        "csr.sum(), csr.sum(0, keepdim=True), csr.sum(1, keepdim=True), coo.sum(1), coo.sum(0, keepdim=True)",
        "d.exp().sparse_mask(other), coo**2, coo.square(), (coo / 0).nan_to_num(1, 2, 3)",
        "sparse.sampled_addmm(csr, y.expand(2, 4, 19).contiguous(), x.t().expand(2, 19, 5).contiguous())",
        "[sparse.spdiags(x[:3, :7], lib.tensor([2, 0, -1]), (4, 6), own.layout) for own in (coo, csr, csc)]",
    ],
)
def test_results(source):
    agree(lambda lib: evaluated(source, lib, names(lib)), 1e-7)


def test_products_of_compressed_matrices():
    """PyTorch leaves the columns of a row unsorted."""
    source = """csr @ csr.t(), csc @ other.t(), lib.addmm(csr @ csr.t(), csr, other.t(), beta=2, alpha=3),
        lib.addmm(csr @ csr.t(), csr, csr.t(), beta=0)"""
    agree(lambda lib: [(own.layout, own._nnz(), own.to_dense()) for own in evaluated(source, lib, names(lib))])


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_functions_that_keep_zero(layout):
    functions = """abs angle asin asinh atan atanh ceil conj_physical deg2rad erf erfinv expm1 floor frac isinf isnan
        isneginf isposinf log1p neg positive rad2deg round sgn sign signbit sin sinh sqrt tan tanh trunc""".split()
    functions = [name for name in functions if (name, layout) != ("angle", "coo")]  # PyTorch lacks it
    agree(lambda lib: [getattr(lib, name)(names(lib)[layout]) for name in functions])


def with_gradients(source, lib, dtype):
    """Gradients of sparse leaves count only at their places, since PyTorch's are sometimes dense."""
    found = []
    for part in source.split(";"):
        leaves = names(lib, dtype, grad=True)
        (result,) = evaluated(part, lib, leaves)
        weights = lib.arange(1.0, result.numel() + 1).view(result.shape).to(result.dtype)
        (result.to_dense() * weights).real.sum().backward()
        for leaf in leaves.values():
            stored = 1 if leaf.layout == lib.strided else leaf.detach().to_dense() != 0
            found.append(None if leaf.grad is None else leaf.grad.to_dense() * stored)
        found.append(result)
    return found


@pytest.mark.parametrize(
    "source",
    [
        "csr @ x; csc @ x; coo @ x; csr.t() @ y; y.t() @ csr; sparse.mm(csr, x)",
        "sparse.addmm(y, csr, x, beta=2, alpha=3)",
        "; ".join(f"sparse.mm(csr, x, '{reduce}')" for reduce in ("sum", "mean", "amax", "amin")),
        "sparse.mm(csr.detach().abs().sign(), x.sign(), 'amax')",
        "sparse.sampled_addmm(csr, y, x.t(), beta=2, alpha=3); sparse.mm(coo, coo.t())",
        "csr.to_dense(); csr.values(); d.to_sparse_csr(); coo.to_sparse_csr(); csr.to_sparse(); csr.sum(); csr * 3",
        "sparse.softmax(coo, 0); sparse.softmax(coo, 1); sparse.log_softmax(coo, 1)",
        "; ".join(
            f"sparse.{name}(batch.to_sparse(2), {dim})" for name in ("softmax", "log_softmax") for dim in range(3)
        ),
    ],
)
def test_gradients(source):
    agree(lambda lib: with_gradients(source, lib, "float64"))


@pytest.mark.parametrize("reduce", ["sum", "mean", "prod", "max", "amin"])
def test_segments(reduce):
    calls = [
        "x, {!r}, lengths=lib.tensor([3, 0, 2]), initial=0.25",
        "x, {!r}, offsets=lib.tensor([0, 1, 1, 5]).int()",
        "batch, {!r}, lengths=lib.tensor([[1, 3], [2, 2]]), axis=1",
    ]
    source = ";".join(f"lib.segment_reduce({call.format(reduce)})" for call in calls)
    agree(lambda lib: with_gradients(source, lib, "float64"))


def test_complex_gradients():
    source = "csr @ x; coo @ x; csr.to_dense(); sparse.sampled_addmm(csr, y, x.t(), beta=2j, alpha=1 + 3j)"
    agree(lambda lib: with_gradients(source, lib, "complex128"))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_narrower_floats(dtype):
    def program(lib):
        leaves = names(lib, dtype)
        return [lib.sparse.mm(leaves["csr"], leaves["x"], reduce).float() for reduce in ("sum", "mean", "amin")]

    agree(program, 1e-6 if dtype == "float32" else 2e-2)


def test_printing():
    source = """csr, csc.float(), narrow(csr.detach()), batch.detach().to_sparse_csr(), csr * 2,
        lib.zeros(2, 2).to_sparse_csr(), batch.detach().to_sparse_csc(1), lib.eye(1100).to_sparse_csr().long()"""
    ours, theirs = ([repr(own) for own in evaluated(source, lib, names(lib, grad=True))] for lib in (rl, torch))
    assert [text.partition("grad_fn")[0] for text in ours] == [text.partition("grad_fn")[0] for text in theirs]


@pytest.mark.parametrize(("writer", "reader"), [(rl, torch), (torch, rl)], ids=["to", "from"])
def test_checkpoints(writer, reader):
    source = "csr, csc, narrow(csr), batch.to_sparse_csr(), batch.to_sparse_csc(1), d[:0].to_sparse_csr(), csr.layout"
    for weights_only, zipped in itertools.product([True, False], repeat=2):
        file = io.BytesIO()
        writer.save(evaluated(source, writer, names(writer)), file, _use_new_zipfile_serialization=zipped)
        loaded = reader.load(io.BytesIO(file.getvalue()), weights_only=weights_only)
        agree(lambda lib, loaded=loaded: loaded if lib is reader else evaluated(source, lib, names(lib)))
