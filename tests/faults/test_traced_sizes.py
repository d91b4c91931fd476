"""The library leaves no guard on sizes: what is traced or exported on one shape runs on differently ordered ones."""

import re
import warnings

import numpy
import pytest

import rushlight as rl
from rushlight import _ops, jit, nn
from rushlight.nn import functional as F
from rushlight.nn.utils import rnn
from rushlight.vision.transforms import functional as TF  # noqa: F401  # for CASES

# Landscape, portrait, square, smaller, larger than PyTorch's "small" images, and sizes that equal the channels'.
SHAPES = [(2, 4, 8, 12), (3, 4, 12, 8), (1, 4, 10, 10), (4, 4, 4, 6), (7, 4, 6, 4), (1, 4, 30, 40)]
EXAMPLES = (0, 2)


def line(x):
    return x[:, :, 0]


def volume(x):
    return x.unsqueeze(2).expand(-1, -1, 4, -1, -1)


def steps(x):
    return x[:, :, 0].transpose(1, 2)


def rows(x):
    return x[:, :, 0, 0]


def matrix(x):
    return x[0, 0]


def square(x):
    return x[0, 0] @ x[0, 0].T + rl.eye(x.shape[2])


def vector(x):
    return x[0, 0, 0]


def classes(x):
    return x.argmax(1)


def lengths(x):
    return (x[:, 0, 0] > 0.5).sum(1).clamp(min=1)


def packed(layer, x):
    output, state = layer(rnn.pack_padded_sequence(steps(x), lengths(x), True, enforce_sorted=False))
    return rnn.pad_packed_sequence(output, True), state


# Each function and layer gets those of these arguments that it takes.
ARGUMENTS = [
    *("x", "x, x.flip(2)", "x, 2", "x, 0", "x, x, x.flip(3)", "x, x[:1]", "x, classes(x)", "[x, x]"),
    *("line(x), 2", "volume(x), 2", "matrix(x)", "matrix(x), matrix(x).T", "square(x)", "vector(x)"),
    *("vector(x), vector(x)", "x.shape[3]", "classes(x)", "classes(x), classes(x) + 1", "x > 0.5, x > 0.2"),
    *("rows(x), rows(x).flip(1)", "rows(x), classes(rows(x))", "rows(x), rows(x).flip(1), rows(x).flip(0)"),
]
LAYER_ARGUMENTS = ["", "2", "4", "4, 4", "4, 4, 3", "2, 0.5", "2, 2"]
LAYER_INPUTS = ["x", "line(x)", "volume(x)", "steps(x)", "rows(x)", *ARGUMENTS[-3:], "x, x.flip(2)", "x, x, x.flip(3)"]

CASES = [
    *(
        f"F.interpolate({source}, {resizing}, mode={mode})"
        for source, modes in {
            "x": ["'nearest'", "'nearest-exact'", "'area'", "'bilinear'", "'bicubic'", "'bilinear', align_corners=True"]
            + [f"'{mode}', antialias=True" for mode in ("bilinear", "bicubic", "lanczos")],
            "(x * 255).byte()": ["'nearest'"],
            "x.double()": ["'nearest'"],
            "line(x)": ["'linear'", "'nearest'"],
            "volume(x)": ["'trilinear'"],
        }.items()
        for mode in modes
        for resizing in ("10", "1", "x.shape[2]", "None, 2", "None, 1.05", "None, 0.6", "None, 13 / x.shape[3]")
    ),
    *(
        f"F.pad(x, {amounts}, '{mode}')"
        for mode in ("constant", "reflect", "replicate", "circular")
        for amounts in ("(1, 2, -1, 3)", "(0, -x.shape[3] % 4, 0, -x.shape[2] % 3)", "(x.shape[3] % 3 - 1, 1, 0, 0)")
    ),
    *(
        f"F.grid_sample(x, F.affine_grid(x[:, :2, 0, :3], x.shape, {aligned}), '{mode}', '{padding}', {aligned})"
        for mode, padding, aligned in [("bilinear", "zeros", False), ("bicubic", "reflection", True)]
    ),
    *(
        f"F.{name.format(rank)}({source}, {arguments})"
        for rank, source in enumerate(("line(x)", "x", "volume(x)"), 1)
        for name, arguments in {
            "conv{}d": f"rl.ones(2, 4, *[3] * {rank}), padding='same'",
            "conv_transpose{}d": f"rl.ones(4, 2, *[3] * {rank}), stride=2",
            "lp_pool{}d": "2, 2",
            "max_pool{}d": "3, 2, 1, ceil_mode=True",
            "avg_pool{}d": "3, 2, 1, ceil_mode=True",
            "adaptive_avg_pool{}d": "5",
        }.items()
    ),
    "F.max_unpool1d(*F.max_pool1d(line(x), 2, return_indices=True), 2)",
    "F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2, output_size=x.shape)",
    "F.max_unpool3d(*F.max_pool3d(volume(x), 2, return_indices=True), 2)",
    "F.avg_pool2d(x, x.shape[2:])",
    "F.max_pool1d(line(x), x.shape[3])",
    "F.adaptive_avg_pool2d(x, (None, 1))",
    "F.fold(F.unfold(x, 3, padding=1), x.shape[2:], 3, padding=1)",
    "F.upsample_bilinear(x, 9), F.upsample_nearest(x, 9)",
    "F.batch_norm(x, rl.zeros(4), rl.ones(4))",
    "F.layer_norm(x, x.shape[2:]), F.rms_norm(x, x.shape[3:])",
    "F.group_norm(x[:, :, :1, :1].repeat(1, 1, 1, 2), 4)",
    "F.threshold(x, 0.5, 0), F.prelu(x, rl.ones(4))",
    "F.bilinear(steps(x), steps(x), rl.ones(2, 4, 4))",
    "F.embedding(classes(x), matrix(x), padding_idx=0)",
    "F.embedding_bag(classes(line(x)), rl.eye(4), mode='max')",
    "F.embedding_bag(classes(x).flatten(), rl.eye(4), rl.arange(x.shape[0]) * 3)",
    "F.one_hot(classes(x), 4)",
    "F.scaled_dot_product_attention(x, x[:, :, 1:], x[:, :, 1:], is_causal=True)",
    "rl.einsum('bchw,bchv->bcwv', x, x[:1])",
    "rl.einsum('bc,bchw->bhw', rl.ones(1, 4), x)",
    "rl.einsum('bchw,bcwv->bchv', x, x.mT)",
    "rl.tensordot(x, matrix(x), 2), rl.addmm(vector(x), matrix(x).T, matrix(x))",
    "rl.linspace(0, x.shape[2] - 1, x.shape[0]), rl.logspace(0, 1, x.shape[3])",
    "rl.roll(x, (x.shape[0], -3), (2, 3)), rl.tensor_split(x, 3, 3)",
    "rl.meshgrid(vector(x), x[0, 0, :, 0], indexing='xy')",
    "rl.repeat_interleave(vector(x), classes(x)[0, 0]), x.repeat_interleave(2, 0)",
    "rl.bucketize(x, vector(x).sort()[0]), rl.diagflat(vector(x)), rl.kron(matrix(x), rows(x))",
    "rl.cdist(steps(x), steps(x.mT) + 1), rl.cdist(steps(x), rl.eye(4)), rl.cdist(steps(x), steps(x), 1)",
    "rl.quantile(x, 0.3, 3), rl.histc(x, 4, 0, 1)",
    "rl.sym_max(x.shape[2], x.shape[3]) * x / rl.sym_min(x.shape[2] / 7, 1)",
    "TF.normalize(TF.center_crop(TF.resize(x, 9), 7), [0.5] * 4, [2] * 4), TF.resize(x, 9, max_size=11)",
    "TF.resize(x, [10, 10]), TF.resize(x, x.mT.shape[2:]), TF.center_crop(x, 11), TF.hflip(x)",
    *(
        f"TF.pad(x, [1, 7, x.shape[3] % 3 - 1, 0], 0, '{mode}')"
        for mode in ("constant", "edge", "reflect", "symmetric")
    ),
    "F.conv_tbc(steps(x).transpose(0, 1), rl.ones(3, 4, 2), rl.ones(2), 1)",
    "F.cosine_embedding_loss(rows(x), rows(x).flip(1), rl.ones(x.shape[0]))",
    "rl.addbmm(square(x), x[0], x[0].mT), rl.baddbmm(square(x), x[0], x[0].mT)",
    "rl.addmv(vector(x.mT), matrix(x), vector(x)), rl.mv(matrix(x), vector(x))",
    "rl.addr(matrix(x), vector(x.mT), vector(x)), rl.linalg.multi_dot([matrix(x), matrix(x).T, matrix(x)])",
    "rl.bincount(classes(x).flatten(), minlength=2), rl.unravel_index(classes(x), x.shape)",
    "rl.broadcast_to(x[:1], rl.broadcast_shapes(x.shape, (1, 1))), rl.vsplit(x[0], 2)",
    "rl.cross(x[:, :3], x[:, 1:], 1), rl.linalg.cross(x[:, :3], x[:1, 1:], dim=1)",
    "rl.diagonal_scatter(square(x), vector(x.mT)), rl.select_scatter(x, x[:, 0], 1, 2)",
    "rl.index_add(x, 3, classes(x)[0, 0], x), rl.index_reduce(x, 3, classes(x)[0, 0], x, 'amax')",
    "rl.index_copy(x, 3, rl.arange(x.shape[3]).flip(0), x), rl.index_fill(x, 2, classes(rows(x)), 0)",
    "rl.masked_scatter(x, x > 0.5, x), rl.put(x, rl.arange(x.shape[3]), vector(x) * 2)",
    "rl.scatter_reduce(x, 1, classes(x)[:, None], x, 'mean'), rl.renorm(x, 2, 0, 1)",
    "rl.matrix_power(square(x) / 9, 3), rl.linalg.matrix_power(square(x) / 9, 2)",
    "rl.moveaxis(x, 1, 3), rl.movedim(x, 1, 3), rl.swapaxes(x, 0, 3), rl.swapdims(x, 0, 3)",
    "rl.tril_indices(*x.shape[2:]), rl.triu_indices(*x.shape[2:], 1), x * rl.numel(x)",
    "rnn.pad_sequence([matrix(x).T[:, :2], matrix(x)[:, :2]])",
]
LAYERS = {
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
    r"|bucketize|searchsorted|tensor_split|diagflat|kron|cdist"
)
# These give no tensor, are only bases, or are reached through others.
SKIPPED += r"|is_.*|.info|allclose|equal|frombuffer|get_device|.*Error|Module.*|Container|.*Base|multi_head.*|polygamma"
SKIPPED += r"|solve_triangular"
# The number of their steps follows a size or the values.
LOOPS = r"(inverse|inv|det|logdet|slogdet|solve|ctc_loss|CTCLoss)"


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
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        model = rl.onnx.export(function, example, input_names=["x"], dynamic_axes={"x": [0, 2, 3]})
        session = runtime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    except (NotImplementedError, runtime.capi.onnxruntime_pybind11_state.NotImplemented):
        return None
    return lambda x: session.run(None, {"x": x.numpy()})


def check(function, inputs, wanted, must_export=False):
    for place in EXAMPLES:
        traced = jit.trace(lambda x: leaves(function(x)), inputs[place])
        for x, expected in zip(inputs, wanted, strict=True):
            for ours, theirs in zip(traced(x.clone()), expected, strict=True):
                numpy.testing.assert_allclose(ours.detach().numpy(), theirs.detach().numpy(), 1e-6, 1e-6, strict=True)
    run = onnx_runner(lambda x: leaves(function(x)), inputs[0])
    assert run or not must_export
    for x, expected in zip(inputs, wanted, strict=True) if run else ():
        for ours, theirs in zip(run(x), expected, strict=True):
            numpy.testing.assert_allclose(ours, theirs.detach().numpy(), 1e-3, 1e-3, strict=True)


def compiled(source, **names):
    return eval(f"lambda x: ({source})", {**globals(), **names})


def check_all_that_run(sources, **names):
    """How many there were."""
    inputs, count = images(), 0
    for source in sources:
        function = compiled(source, **names)
        if (wanted := results_of(function, inputs)) is not None:
            try:
                check(function, inputs, wanted)
            except Exception as error:
                error.add_note(f"in {source} {names or ''}")
                raise
            count += 1
    return count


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
CLASSES = [name for name in public("nn", dir(nn)) if isinstance(eval(name), type)]


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if callable(eval(name))])
def test_functions_take_other_sizes(name):
    assert check_all_that_run(f"{name}({arguments})" for arguments in ARGUMENTS) or has_a_case(name)


@pytest.mark.parametrize("name", CLASSES)
def test_layers_take_other_sizes(name):
    count = 0
    for arguments in LAYER_ARGUMENTS:
        try:
            layer = eval(f"{name}({arguments})").eval()
        except (RuntimeError, TypeError, ValueError, AttributeError, AssertionError):
            continue
        count += check_all_that_run((f"layer({inputs})" for inputs in LAYER_INPUTS), layer=layer)
    assert count or has_a_case(name)


@pytest.mark.parametrize(("layer", "source"), [*(("None", source) for source in CASES), *LAYERS.items()])
def test_calls_with_settings_take_other_sizes(layer, source):
    inputs, layer = images(), eval(layer)
    function = compiled(source, layer=layer and layer.eval())
    check(function, inputs, [leaves(function(x)) for x in inputs], must_export=True)
