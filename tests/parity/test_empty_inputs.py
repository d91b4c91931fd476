"""A result of empty input stays in the graph wherever PyTorch's does, and gives the same gradients."""

import itertools

import numpy as np
import pytest

import rushlight as rl

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
pytest.importorskip("expecttest", reason="PyTorch's operator samples need expecttest")

from tests.parity import conformance  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")

SAMPLES = 8


def is_implemented(op):
    try:
        conformance.resolve(rl, op.name, conformance.is_method(op))
    except AttributeError:
        return False
    # The sign of a determinant is a constant, which PyTorch puts in the graph for empty input only.
    return op.name != "linalg.slogdet" and op.supports_autograd and torch.float32 in op.supported_dtypes("cpu")


def emptied(sample):
    """The sample itself if it has an empty tensor, and else with one size after the other made 0 in all tensors."""
    tensors = [leaf for leaf in conformance.flatten([sample.input, sample.args]) if isinstance(leaf, torch.Tensor)]
    if any(not tensor.numel() for tensor in tensors):
        yield sample
        return
    changes = [
        lambda t, size=size: [0 if n == size else n for n in t.shape] for size in {n for t in tensors for n in t.shape}
    ]
    changes.append(lambda t: [0, *t.shape[1:]][: t.ndim])
    changes.append(lambda t: t.shape if t.is_floating_point() else [0, *t.shape[1:]][: t.ndim])
    changes.append(lambda t: [0, *t.shape[1:]][: t.ndim] if t is sample.input else t.shape)
    for change in changes:

        def cut(value, change=change):
            if not isinstance(value, torch.Tensor) or value.layout != torch.strided:
                return value
            return value.detach()[tuple(map(slice, change(value)))].requires_grad_(value.requires_grad)

        yield sample.transform(cut)


def reach(library, call, leaves):
    """Which results are in the graph, and each leaf's gradient, if it gets one."""
    results = [value for value in conformance.flatten(call()) if isinstance(value, library.Tensor)]
    if tracked := [value.to_dense().sum() for value in results if value.requires_grad]:
        sum(tracked).backward()
    grads = [None if leaf.grad is None else conformance.to_numpy(leaf.grad) for leaf in leaves]
    return [(tuple(value.shape), value.requires_grad) for value in results], grads


def on_sample(library, op, sample):
    leaves = []
    args, kwargs = conformance.carry(((sample.input, *sample.args), sample.kwargs), library, "cpu", False, leaves)
    function = conformance.resolve(library, op.name, conformance.is_method(op))
    return reach(library, lambda: function(*args, **kwargs), leaves)


def assert_same_reach(ours, theirs, where):
    assert [shape for shape, _ in ours[0]] == [shape for shape, _ in theirs[0]], where
    assert all(a >= b for (_, a), (_, b) in zip(ours[0], theirs[0], strict=True)), f"out of the graph: {where}"
    for actual, expected in zip(ours[1], theirs[1], strict=True):
        if expected is not None:
            assert actual is not None, f"no gradient: {where}"
            assert actual.shape == expected.shape, where
            assert np.any(expected) or not np.any(actual), f"a gradient that is not 0: {where}"


@pytest.mark.parametrize(
    "op", list(filter(is_implemented, conformance.select(tier="all"))), ids=lambda op: op.full_name
)
def test_operations(op):
    samples = list(itertools.islice(op.sample_inputs("cpu", torch.float32, requires_grad=True), 10 * SAMPLES))
    for sample in (case for whole in samples[:: len(samples) // SAMPLES + 1] for case in emptied(whole)):
        try:
            ours = on_sample(rl, op, sample)
        except Exception:
            continue
        # PyTorch crashes on some such input, so it is asked only where something may have dropped out of the graph.
        if all(tracked for _, tracked in ours[0]) and all(grad is not None for grad in ours[1]):
            continue
        try:
            theirs = on_sample(torch, op, sample)
        except Exception:
            continue
        assert_same_reach(ours, theirs, sample.summary())


# A layer, and the call of it as `m`. `E(...)` makes an input that takes a gradient, and `I(...)` one of indices.
LAYERS = [
    *[(f"EmbeddingBag(3, 2, mode='{mode}')", "m(I(0), I(2))") for mode in ("sum", "mean", "max")],
    *[(f"EmbeddingBag(3, 2, mode='{mode}', padding_idx=0)", "m(I(2, 2))") for mode in ("sum", "mean", "max")],
    ("EmbeddingBag(3, 2, mode='sum')", "m(I(0), I(2), E(0))"),
    ("EmbeddingBag(3, 2, sparse=True)", "m(I(0), I(2))"),
    ("EmbeddingBag(3, 2)", "m(I(0, 2))"),
    ("Embedding(3, 2)", "m(I(0))"),
    ("Embedding(3, 2, sparse=True)", "m(I(0, 2))"),
    ("Bilinear(3, 2, 4)", "m(E(0, 3), E(0, 2))"),
    ("Linear(3, 2)", "m(E(2, 0, 3))"),
    ("Linear(0, 2)", "m(E(2, 0))"),
    *[
        (layer, "m(E(0, 2, 4, 4))")
        for layer in """Conv2d(2,3,3) ConvTranspose2d(2,3,3) Conv2d(2,2,3,groups=2) BatchNorm2d(2) BatchNorm2d(2).eval()
        GroupNorm(1,2) LayerNorm(4) RMSNorm(4) PReLU(2) MaxPool2d(2) AvgPool2d(2) AdaptiveAvgPool2d(1) Dropout()
        AdaptiveMaxPool2d(3) Dropout2d() AlphaDropout() Upsample(scale_factor=2) Upsample(3,mode='bilinear') Unfold(2)
        ReflectionPad2d(1) LocalResponseNorm(2) RReLU() Softmax(1) LPPool2d(2,2)""".split()
    ],
    *[(f"{name}(3, 2)", "m(E(4, 0, 3))") for name in ("RNN", "GRU", "LSTM")],
    *[(f"{name}Cell(3, 2)", "m(E(0, 3))") for name in ("RNN", "GRU", "LSTM")],
    ("MultiheadAttention(4, 2)", "m(E(3, 0, 4), E(3, 0, 4), E(3, 0, 4))"),
    ("TransformerEncoderLayer(4, 2, 8)", "m(E(3, 0, 4))"),
    ("CrossEntropyLoss(reduction='sum')", "m(E(0, 3), I(0))"),
    ("CrossEntropyLoss(label_smoothing=0.1)", "m(E(0, 3), I(0))"),
    ("Identity()", "T.zeros(3, 2).index_add_(0, I(0), E(0, 2))"),
    ("Identity()", "T.zeros(3, 2).index_put_((I(0),), E(0, 2))"),
    ("Identity()", "T.zeros(3, 2).index_put_((I(3).bool(),), E(0, 2))"),
    ("Identity()", "T.zeros(3, 2).index_put_((I(0), I(0)), E(0), True)"),
    ("Identity()", "T.zeros(3, 2).scatter_reduce_(0, I(0, 2), E(0, 2), 'amax')"),
    ("Identity()", "T.zeros(3, 2).masked_scatter_(I(3, 2).bool(), E(4))"),
    ("Identity()", "T.zeros(3, 2)[:0].copy_(E(0, 2))"),
    ("Identity()", "T.cat([T.zeros(3, 2), E(0)])"),
    ("Identity()", "T.sparse.mm(T.sparse_coo_tensor(I(2, 0), E(0), (3, 3)), E(3, 2))"),
    ("Identity()", "T.combinations(E(1))"),
]


def on_layer(library, layer, call):
    module = eval(layer, vars(library.nn).copy())
    leaves = list(module.parameters())

    def floats(*shape):
        leaves.append(library.ones(shape, requires_grad=True))
        return leaves[-1]

    scope = {"T": library, "m": module, "E": floats, "I": lambda *shape: library.zeros(shape, dtype=library.int64)}
    return reach(library, lambda: eval(call, scope), leaves)


@pytest.mark.parametrize(("layer", "call"), LAYERS)
def test_layers_and_writes(layer, call):
    assert_same_reach(on_layer(rl, layer, call), on_layer(torch, layer, call), call)
