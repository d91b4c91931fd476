"""Working memory follows the size of the job, in the forward and in the backward pass."""

import numpy as np
import pytest

import rushlight as rl
from rushlight._ops import _derivatives
from rushlight.nn import functional as F

MIB = 1 << 20


def floats(*shape, dtype=None):
    return rl.rand(shape, dtype=dtype, requires_grad=True)


def indices(end, *shape):
    return rl.randint(end, shape)


def sparse(size, count):
    return rl.sparse_coo_tensor(indices(size, 2, count), rl.rand(count), (size, size)).coalesce().requires_grad_()


SCOPE = {"rl": rl, "F": F, "R": floats, "I": indices, "S": sparse, "bf16": rl.bfloat16}


def lines(text):
    return [tuple(part.strip() for part in line.split("|")) for line in text.strip().splitlines()]


def size_of(tensor):
    return size_of(tensor._indices()) + size_of(tensor._values()) if tensor.is_sparse else tensor.nbytes


def measure(operands, call, backward):
    """The bytes that the call takes at its peak, and those of its operands and results."""
    rl.manual_seed(0)
    given = dict(zip("abcd", eval(f"[{operands}]", SCOPE), strict=False))
    rl.memory.reset_peak()
    before = rl.memory.stats().peak_bytes
    with rl.set_grad_enabled(backward):
        results = eval(call, SCOPE | given)
    results = list(results) if isinstance(results, tuple) else [results]
    if backward and results[0].requires_grad:
        results[0].sum().backward()
    return rl.memory.stats().peak_bytes - before, sum(map(size_of, [*given.values(), *results]))


# Jobs whose plain formula has an intermediate result far larger than the operands and the result.
CONTRACTIONS = lines("""
    R(400, 256) | F.pdist(a)
    R(400, 256) | F.pdist(a, 1)
    R(300, 256), R(300, 256) | rl.cdist(a, b, 1)
    R(300, 256), R(300, 256) | rl.cdist(a, b, compute_mode='donot_use_mm_for_euclid_dist')
    R(300, 1, 256), R(300, 256) | rl.cdist(a, b, 3)
    R(1000, 16), R(1000, 16) | rl.cdist(a, b)
    R(300, 1, 256), R(1, 300, 256) | F.cosine_similarity(a, b, -1)
    R(4000, 64), R(4000, 64), R(64, 64, 64) | F.bilinear(a, b, c)
    I(1000, 200, 400), R(1000, 256) | F.embedding_bag(a, b)
    I(1000, 200, 400), R(1000, 256) | F.embedding_bag(a, b, mode='max')
    I(1000, 200, 400), R(1000, 256) | F.embedding_bag(a, b, scale_grad_by_freq=True, padding_idx=0)
    I(1000, 200, 400), R(1000, 256), R(200, 400) | F.embedding_bag(a, b, mode='sum', per_sample_weights=c)
    R(100, 100), R(1000, 100, 1) | rl.linalg.solve(a, b)
    R(2, 1, 100, 100), R(500, 100, 1) | rl.linalg.solve(a, b)
    R(100, 100), R(1000, 100, 1) | rl.linalg.solve_triangular(a, b, upper=True)
    R(100, 1, 512), R(1, 512, 512) | a @ b
    R(512, 512), R(100, 512, 1) | a @ b
    R(50, 2, 1, 512), R(2, 512, 512) | a @ b
    R(100, 1, 512, dtype=rl.half), R(1, 512, 512, dtype=rl.half) | a @ b
    R(100, 1, 512), R(1, 512, 512) | rl.einsum('bij,bjk->bik', a, b)
    S(1000, 80000), R(1000, 256) | rl.sparse.mm(a, b)
    R(4, 3, 256, 256), R(4, 256, 256, 2) | F.grid_sample(a, b, align_corners=False)
    R(1, 32, 64, 64), R(1, 128, 128, 2) | F.grid_sample(a, b, 'bicubic', align_corners=False)
    R(1, 2, 48, 48, 48), R(1, 48, 48, 48, 3) | F.grid_sample(a, b, align_corners=False)
    R(300, 32, 30), I(29, 32, 100) + 1 | F.ctc_loss(a, b, [300] * 32, [100] * 32)
    R(100, 16, 2000), I(29, 16, 10) + 1 | F.ctc_loss(a, b, [100] * 16, [10] * 16)
""")

# The other composed operations, whose intermediate results are as large as their operands.
OTHERS = [
    *[
        ("R(512, 512)", f"rl.{call}")
        for call in """sinc(a) logit(a,0.1) nan_to_num(a) frac(a) mvlgamma(a+2,3) special.entr(a) special.ndtr(a)
        logsumexp(a,1) nansum(a) nanmean(a) var_mean(a,1) std_mean(a,1) cov(a) corrcoef(a) diff(a) trapezoid(a) histc(a)
        median(a) median(a,1) nanmedian(a,1) mode(a) kthvalue(a,5) quantile(a,0.3,1) msort(a) unique(a) unique(a,dim=0)
        unique_consecutive(a) norm(a) norm(a,3) norm(a,1) renorm(a,2,0,1) roll(a,(1,1),(0,1)) rot90(a) tile(a,(2,2))
        repeat_interleave(a,3,0) matrix_power(a,3) trace(a) diag(a[0]) block_diag(a,a) combinations(a[0]) cumprod(a,1)
        cartesian_prod(a[0],a[1]) kron(a,a[:2,:2]) prod(a,1) logcumsumexp(a,1) tril_indices(512,512) multinomial(a,9)
        multinomial(a,500,True) bernoulli(a) inverse(a[:200,:200]) slogdet(a[:200,:200])[1]
        linspace(0,1,262144)""".split()
    ],
    *[
        ("R(512, 512), R(512, 512)", f"rl.{call}")
        for call in """xlogy(a,b) logaddexp(a,b) fmax(a,b) lerp(a,b,b) ldexp(a,b) addcmul(a,b,b) isclose(a,b) isin(a,b)
        addmm(a,a,b,beta=2) inner(a,b) tensordot(a,b) linalg.vecdot(a,b) dist(a,b) bucketize(a,b[0]) searchsorted(a,b)
        masked_scatter(a,a>0.5,b) masked_select(a,b>0.5) addbmm(a,a.view(64,512,8),b.view(64,8,512))
        scatter_reduce(a,0,(b*9).long(),b,'mean') scatter_reduce(a,0,(b*9).long(),b,'prod')""".split()
    ],
    *[
        ("R(512, 512), R(512, 512)", f"F.{call}")
        for call in """binary_cross_entropy(a,b) binary_cross_entropy_with_logits(a,b) kl_div(a,b,reduction='sum')
        soft_margin_loss(a,b) multilabel_soft_margin_loss(a,b) l1_loss(a,b) huber_loss(a,b)
        poisson_nll_loss(a,b,full=True)
        gaussian_nll_loss(a,b,b) cosine_similarity(a,b) pairwise_distance(a,b) triplet_margin_loss(a,b,b) normalize(a)
        cosine_embedding_loss(a,b,b[0]) margin_ranking_loss(a,b,b) hinge_embedding_loss(a,b) glu(a) softshrink(a)
        gumbel_softmax(a,hard=True) prelu(a,b[0]) rrelu(a,training=True) alpha_dropout(a,0.5,True)
        one_hot((a[0]*500).long()) cross_entropy(a,b,label_smoothing=0.1)""".split()
    ],
    *[
        ("R(4, 16, 64, 64)", f"F.{call}")
        for call in """unfold(a,3) fold(a.view(4,16,-1),65,2) local_response_norm(a,5) lp_pool2d(a,2,3,1)
        instance_norm(a) adaptive_avg_pool2d(a,7) adaptive_max_pool2d(a,7) pad(a,(3,3,3,3),'reflect') pixel_shuffle(a,2)
        interpolate(a,100,mode='bicubic') interpolate(a,9,mode='bilinear',antialias=True)
        affine_grid(a[:,0,:2,:3],(4,1,256,256),False)""".split()
    ],
]


@pytest.mark.parametrize(("operands", "call"), CONTRACTIONS)
def test_contractions_need_a_few_blocks_beyond_their_operands(operands, call):
    for backward in (False, True):
        peak, job = measure(operands, call, backward)
        assert peak < 3 * job + 32 * MIB


@pytest.mark.parametrize(("operands", "call"), OTHERS)
def test_other_operations_need_a_multiple_of_their_operands(operands, call):
    peak, job = measure(operands, call, True)
    assert peak < 10 * job


WRITES = [
    "a.index_fill_(0, I(9, 2), 0.0)",
    "a.index_fill_(1, I(9, 0), rl.tensor(1.0))",
    "a.index_add_(0, I(9, 2), b)",
    "a.index_copy_(0, I(9, 2), b)",
    "a.index_reduce_(0, I(9, 2), b, 'mean')",
    "a.scatter_add_(0, I(9, 2, 64), b)",
    "a.scatter_reduce_(0, I(9, 2, 64), b, 'amax')",
    "a.scatter_reduce_(1, I(9, 2, 64), b, 'prod', include_self=False)",
    "a.put_(I(999, 128), b)",
    "a.t().put_(I(999, 128), b)",
    "a.index_put_((I(9, 2),), b, True)",
    "a[:, :32].index_put_((I(9, 64), I(9, 64)), b[0])",
    "a[:, :32][I(9, 64), I(9, 64)]",
    "a.fill_diagonal_(0)",
    "a.masked_fill_(b[0] > 0.5, 0)",
    "a.__setitem__((..., b[0] > 0.5), 2) or a",
]


@pytest.mark.parametrize("dtype", ["rl.float32", "bf16"])
@pytest.mark.parametrize("call", WRITES)
def test_touching_a_few_places_does_not_copy_the_tensor(call, dtype):
    peak, job = measure(f"rl.ones(20000, 64, dtype={dtype}), R(2, 64, dtype={dtype})", call, False)
    assert peak < job / 50


@pytest.mark.parametrize("dtype", [rl.float64, rl.bfloat16])
@pytest.mark.parametrize("call", WRITES)
def test_touching_a_few_places_gives_what_the_recorded_form_gives(call, dtype):
    found = []
    for recorded in (False, True):
        rl.manual_seed(0)
        a, b = (floats(rows, 64, dtype=dtype) * 1 for rows in (100, 2))
        with rl.set_grad_enabled(recorded):
            found.append([eval(call, SCOPE | {"a": a, "b": b}).tolist(), a.tolist()])
    assert found[0] == found[1]


def test_a_few_sums_into_a_large_16_bit_tensor_are_rounded_once():
    rl.manual_seed(0)
    table, index, terms = rl.rand(3, 4000, 2).bfloat16(), indices(5, 3, 60, 2), rl.rand(3, 60, 2).bfloat16()
    assert rl.equal(table.scatter_add(1, index, terms), table.float().scatter_add(1, index, terms.float()).bfloat16())
    wanted = table.float().index_add(1, index[0, :, 0], terms.float()).bfloat16()
    assert rl.equal(table.index_add(1, index[0, :, 0], terms), wanted)


def derivatives(function, operands):
    """The result, and the first and second derivatives of a fixed function of it."""
    found = [function(*operands)]
    total = found[0].sin().sum()
    first = rl.autograd.grad(total, operands, retain_graph=True)
    recorded = rl.autograd.grad(total, operands, create_graph=True)
    second = rl.autograd.grad(sum(grad.square().sum() for grad in recorded), operands)
    return [value.detach().numpy() for value in (*found, *first, *recorded, *second)]


IN_BLOCKS = [
    (F.pdist, [(9, 3)]),
    (lambda x: rl.cdist(x, x, 1), [(2, 7, 3)]),
    (lambda a, b: rl.cdist(a, b, 3), [(2, 7, 3), (5, 3)]),
    (F.bilinear, [(2, 9, 3), (2, 9, 2), (4, 3, 2)]),
    (lambda x, grid: F.grid_sample(x, grid * 3 - 1.5, align_corners=False), [(3, 2, 4, 5), (3, 4, 3, 2)]),
]


@pytest.mark.parametrize(("function", "shapes"), IN_BLOCKS)
def test_blocks_change_no_value_and_no_derivative(function, shapes, monkeypatch):
    rl.manual_seed(0)
    operands = [floats(*shape, dtype=rl.float64) for shape in shapes]
    whole = derivatives(function, operands)
    monkeypatch.setitem(_derivatives._BLOCKS, "cpu", 1)
    for actual, expected in zip(derivatives(function, operands), whole, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-12)


@pytest.mark.parametrize(("function", "shapes"), IN_BLOCKS)
def test_a_trace_of_blocks_takes_another_batch_size(function, shapes, monkeypatch):
    monkeypatch.setitem(_derivatives._BLOCKS, "cpu", 1)
    traced = rl.jit.trace(function, tuple(rl.rand(shape) for shape in shapes))
    larger = [rl.rand(shape[0] + 3 * (shape[0] == shapes[0][0]), *shape[1:]) for shape in shapes]
    rl.testing.assert_close(traced(*larger), function(*larger))


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (rl.matmul, [(3, 2, 1, 6), (2, 6, 7)]),
        (rl.matmul, [(1, 2, 7, 6), (3, 1, 6, 1)]),
        (rl.matmul, [(7, 6), (2, 3, 6, 1)]),
        (lambda a, b: rl.linalg.solve(a + 3 * rl.eye(3), b), [(2, 1, 3, 3), (2, 1, 4, 3, 2)]),
        (lambda a, b: rl.linalg.solve_triangular(a + 1, b, upper=True), [(2, 1, 3, 3), (2, 1, 4, 3, 2)]),
    ],
)
def test_a_broadcast_operand_acts_as_its_copies_do(function, shapes):
    def on_copies(a, b):
        batch = rl.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        return function(*(side.expand(*batch, -1, -1).clone() for side in (a, b)))

    rl.manual_seed(0)
    operands = [floats(*shape, dtype=rl.float64) for shape in shapes]
    for actual, expected in zip(derivatives(function, operands), derivatives(on_copies, operands), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-10)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_bags_that_span_several_blocks(mode):
    rl.manual_seed(0)
    ids, table, edges = indices(500, 1000), floats(500, 1024, dtype=rl.float64), [0, 0, 3, 256, 256, 900, 1000]
    reduce = {"sum": rl.sum, "mean": rl.mean, "max": lambda rows, dim: rows.max(dim)[0]}[mode]

    def one_by_one(table):
        bags = ids.tensor_split(edges[1:-1])
        return rl.stack([reduce(table[bag], 0) if len(bag) else table[0] * 0 for bag in bags])

    together = derivatives(lambda table: F.embedding_bag(ids, table, rl.tensor(edges[:-1]), mode=mode), [table])
    for actual, expected in zip(together, derivatives(one_by_one, [table]), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-8)
