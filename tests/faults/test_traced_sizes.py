"""The library leaves no guard on sizes: what is traced or exported on one shape runs on differently ordered ones."""

import random
import re
import warnings

import pytest

import rushlight as rl
import sample_calls
from arrays import assert_strictly_close
from onnx_sessions import session_of
from rushlight import _ops, jit, nn
from rushlight.nn import functional as F
from rushlight.nn.utils import rnn
from sample_calls import ARGUMENTS, CASES, steps

# Landscape, portrait, square, smaller, larger than PyTorch's "small" images, and sizes that equal the channels'.
SHAPES = [(2, 4, 8, 12), (3, 4, 12, 8), (1, 4, 10, 10), (4, 4, 4, 6), (7, 4, 6, 4), (1, 4, 30, 40)]
EXAMPLES = (0, 2)
# Without --all, a function or layer is checked with the first arguments that it takes, and with so many others.
OTHER_CALLS = 2


def lengths(x):
    return (x[:, 0, 0] > 0.5).sum(1).clamp(min=1)


def packed(layer, x):
    output, state = layer(rnn.pack_padded_sequence(steps(x), lengths(x), True, enforce_sorted=False))
    return rnn.pad_packed_sequence(output, True), state


LAYER_ARGUMENTS = ["", "2", "4", "4, 4", "4, 4, 3", "2, 0.5", "2, 2"]
LAYER_INPUTS = ["x", "line(x)", "volume(x)", "steps(x)", "rows(x)", *ARGUMENTS[-3:], "x, x.flip(2)", "x, x, x.flip(3)"]

LAYERS = {
    "nn.MultiLabelMarginLoss()": "layer(matrix(x), matrix(x).argsort(1) - 1)",
    "nn.ConvTranspose2d(4, 2, 3, 2, 1)": "layer(x, [2 * size for size in x.shape[2:]])",
    "nn.Conv2d(4, 2, 3, padding='same', padding_mode='reflect')": "layer(x)",
    "nn.Conv2d(4, 2, 3, padding=1, padding_mode='circular')": "layer(x)",
    "nn.Upsample((10, 10), mode='bilinear')": "layer(x)",
    "nn.UpsamplingNearest2d(scale_factor=2)": "layer(x)",
    "nn.MultiheadAttention(4, 2, batch_first=True)": "layer(steps(x), *[steps(x.mT)] * 2, x[:, 0, :, 0] > 2)",
    "nn.Transformer(4, 2, 1, 1, 8, batch_first=True)": (
        "layer(steps(x), steps(x.mT), tgt_mask=layer.generate_square_subsequent_mask(x.shape[2]), "
        "src_key_padding_mask=rl.arange(x.shape[3]) >= lengths(x)[:, None])"
    ),
    "nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1)": (
        "layer(steps(x), src_key_padding_mask=rl.arange(x.shape[3]) >= lengths(x)[:, None])"
    ),
    "nn.LSTM(4, 3, 2, bidirectional=True)": "packed(layer, x)",
    "nn.CosineEmbeddingLoss()": "layer(rows(x), rows(x).flip(1), rl.ones(x.shape[0]))",
    "nn.Embedding(4, 2, 0)": "layer(classes(x))",
    "nn.EmbeddingBag(4, 2)": "layer(classes(line(x)))",
    "nn.Fold(4, 1)": "layer(x[:, :, :4, :4].flatten(2))",
    "nn.MaxUnpool1d(2)": "layer(*F.max_pool1d(line(x), 2, return_indices=True))",
    "nn.MaxUnpool2d(2)": "layer(*F.max_pool2d(x, 2, return_indices=True))",
    "nn.MaxUnpool3d(2)": "layer(*F.max_pool3d(volume(x), 2, return_indices=True))",
    "nn.TransformerDecoder(nn.TransformerDecoderLayer(4, 2, 8, batch_first=True), 1)": "layer(steps(x), steps(x.mT))",
    "nn.Unflatten(3, (2, -1))": "layer(x)",
    "nn.GRU(4, 3)": "packed(layer, x)",
    "nn.AdaptiveLogSoftmaxWithLoss(4, 4, [2], 2)": "layer.log_prob(rows(x))",
}

# These write to their argument, draw random numbers, leave memory unset, are sparse, or need arguments from CASES.
SKIPPED = (
    r".*_|.*(rand|bernoulli|multinomial|gumbel|empty|Tensor|Lazy|Parameter|Buffer|sparse).*|normal|poisson|.*dropout.*"
    r"|(unbind|split|squeeze)_copy|unsafe_.*|histogram|bucketize|searchsorted|tensor_split|diagflat|kron|cdist|smm|hspmm|sspaddmm"
)
# These give no tensor, are only bases, or are reached through others.
SKIPPED += r"|is_.*|.info|allclose|equal|frombuffer|get_device|.*Error|Module.*|Container|.*Base|multi_head.*|polygamma"
# `tests/ops/test_factorisations.py` traces them.
SKIPPED += r"|solve(_ex|_triangular)?|(lu|ldl|triangular)_solve"
# They need arguments that `tests/ops/test_fourier.py` gives them.
SKIPPED += r"|i?stft|general_cosine"
# They cannot be exported, and `tests/parity/test_rare_operations.py` traces them.
SKIPPED += r"|as_strided_.*|view_as_complex_copy|view_as_real_copy"
# `tests/faults/test_linear_algebra.py` traces them.
SKIPPED += r"|cholesky_solve|orgqr|ormqr|householder_product|tensorinv|tensorsolve"
# These long traces repeat others, and `tests/parity/test_special_functions.py` runs them on other sizes.
SKIPPED += r"|shifted_chebyshev.*|chebyshev_polynomial_[uvw]|hermite_polynomial_he|gammaincc?|igammac"
# The number of their steps follows a size or the values.
LOOPS = r"(ctc_loss|CTCLoss)"


def leaves(result):
    return [leaf for leaf in rl.utils._pytree.tree_leaves(result) if isinstance(leaf, rl.Tensor)]


def images():
    rl.manual_seed(0)
    return [rl.rand(shape) * 0.9 + 0.05 for shape in SHAPES]


def results_of(function, inputs):
    """What the function gives for each input, or None unless it takes them all."""
    try:
        results = [leaves(function(x.clone())) for x in inputs]
    except (RuntimeError, TypeError, ValueError, IndexError, AttributeError, AssertionError):
        return None
    return results if results[0] else None


def onnx_runner(function, example):
    """None if ONNX, or ONNX Runtime on the CPU, lacks an operation."""
    pytest.importorskip("onnx")
    runtime = pytest.importorskip("onnxruntime")
    try:
        model = rl.onnx.export(function, example, input_names=["x"], dynamic_axes={"x": [0, 2, 3]})
        session = session_of(model.SerializeToString())
    except (NotImplementedError, runtime.capi.onnxruntime_pybind11_state.NotImplemented):
        return None
    return lambda x: session.run(None, {"x": x.numpy()})


def check(function, inputs, wanted, must_export=False):
    for place in EXAMPLES:
        traced = jit.trace(lambda x: leaves(function(x)), inputs[place])
        for x, expected in zip(inputs, wanted, strict=True):
            for ours, theirs in zip(traced(x.clone()), expected, strict=True):
                assert_strictly_close(ours.detach().numpy(), theirs.detach().numpy(), 1e-6, 1e-6)
    run = onnx_runner(lambda x: leaves(function(x)), inputs[0])
    assert run or not must_export
    for x, expected in zip(inputs, wanted, strict=True) if run else ():
        for ours, theirs in zip(run(x), expected, strict=True):
            assert_strictly_close(ours, theirs.detach().numpy(), 1e-3, 1e-3)


def compiled(source, **names):
    return eval(f"lambda x: ({source})", {**vars(sample_calls), **globals(), **names})


def check_those_that_run(name, calls, exhaustive):
    """Each call is a source and the names in it. It returns how many of them run."""
    inputs, running = images(), []
    for source, names in calls:
        function = compiled(source, **names)
        if (wanted := results_of(function, inputs)) is not None:
            running.append((function, wanted, f"in {source} {names or ''}"))
    others = running[1:]
    if not exhaustive:
        others = random.Random(name).sample(others, min(len(others), OTHER_CALLS))
    for function, wanted, where in running[:1] + others:
        try:
            check(function, inputs, wanted)
        except Exception as error:
            error.add_note(where)
            raise
    return len(running)


def has_a_case(name):
    return any(f"{name}(" in source for source in (*CASES, *LAYERS))


@pytest.fixture(autouse=True)
def quiet():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def public(module, names):
    return [f"{module}.{name}" for name in names if name[0].isalpha() and not re.fullmatch(f"{SKIPPED}|{LOOPS}", name)]


FUNCTIONS = [*public("F", dir(F)), *public("rl", _ops.__all__), *public("rl.linalg", rl.linalg.__all__)]
FUNCTIONS += public("rl.special", rl.special.__all__)
FUNCTIONS += public("rl.fft", rl.fft.__all__) + public("rl.signal.windows", rl.signal.windows.__all__)
CLASSES = [name for name in public("nn", dir(nn)) if isinstance(eval(name), type)]


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if callable(eval(name))])
def test_functions_take_other_sizes(name, exhaustive):
    calls = [(f"{name}({arguments})", {}) for arguments in ARGUMENTS]
    assert check_those_that_run(name, calls, exhaustive) or has_a_case(name)


@pytest.mark.parametrize("name", CLASSES)
def test_layers_take_other_sizes(name, exhaustive):
    calls = []
    for arguments in LAYER_ARGUMENTS:
        try:
            layer = eval(f"{name}({arguments})").eval()
        except (RuntimeError, TypeError, ValueError, AttributeError, AssertionError):
            continue
        calls += [(f"layer({inputs})", {"layer": layer}) for inputs in LAYER_INPUTS]
    assert check_those_that_run(name, calls, exhaustive) or has_a_case(name)


@pytest.mark.parametrize(("layer", "source"), [*(("None", source) for source in CASES), *LAYERS.items()])
def test_calls_with_settings_take_other_sizes(layer, source):
    inputs, layer = images(), eval(layer)
    function = compiled(source, layer=layer and layer.eval())
    check(function, inputs, [leaves(function(x)) for x in inputs], must_export=True)
