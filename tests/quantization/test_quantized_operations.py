"""The operations on integer weights, against the same layers in floats."""

import pytest

import rushlight as rl
from rushlight import _C
from rushlight.nn import functional as F

pytestmark = pytest.mark.any_device


def matrix(rows, columns, bits, grouped=True):
    """The arguments that describe a quantised matrix, and what it stands for."""
    rl.manual_seed(rows + columns)
    half = 1 << bits - 1
    integers = rl.randint(-half, half, (rows, columns)).to(rl.int8)
    multipliers = rl.randint(-128, 128, (rows, -(-columns // 32))).to(rl.int8)
    scales = (rl.rand(rows) + 0.5) / half / (128 if grouped else 1)
    factors = multipliers.repeat_interleave(32, 1)[:, :columns] if grouped else 1
    parts = _C.pack_quantized(integers, bits), _C.pack_multipliers(multipliers) if grouped else None, scales, columns
    return parts, integers * (factors * scales[:, None])


def filters(outputs, channels, *kernel):
    rl.manual_seed(outputs)
    weight, scales = rl.randint(-128, 128, (outputs, channels, *kernel)).to(rl.int8), rl.rand(outputs) / 500
    return (weight, scales, rl.tensor(1 / 64), rl.tensor(100, dtype=rl.uint8)), weight * scales[:, None, None, None]


def distance(found, wanted):
    return ((found.float() - wanted).norm() / wanted.norm()).item()


def test_the_stored_form_is_the_documented_one():
    integers = rl.zeros(18, 40, dtype=rl.int8)
    integers[17, 38], integers[2, 9] = -3, 5
    wide, narrow = _C.pack_quantized(integers, 8), _C.pack_quantized(integers, 4)
    assert (wide.shape, narrow.shape, wide.dtype) == ((2, 2, 8, 16, 4), (2, 2, 4, 16, 4), rl.uint8)
    assert (wide != 128).nonzero().tolist() == [[0, 0, 2, 2, 1], [1, 1, 1, 1, 2]]
    assert wide[wide != 128].tolist() == [133, 125]
    assert (narrow != 0x88).nonzero().tolist() == [[0, 0, 1, 2, 1], [1, 1, 0, 1, 2]]
    assert narrow[narrow != 0x88].tolist() == [0x8D, 0x58]
    assert _C.pack_multipliers(integers).nonzero().tolist() == [[0, 9, 2], [1, 38, 1]]


@pytest.mark.parametrize("dtype", [rl.float32, rl.bfloat16, rl.float16])
@pytest.mark.parametrize("bits, grouped", [(8, True), (8, False), (4, True)])
def test_a_matrix_is_read_and_multiplied(bits, grouped, dtype):
    parts, weight = matrix(37, 75, bits, grouped)
    assert rl.equal(_C.dequantize_weight(*parts, dtype), weight.to(dtype))
    indices = rl.tensor([[36, 0, 36], [5, 16, 15]], dtype=rl.int32)
    assert rl.equal(_C.quantized_embedding(indices, *parts, dtype), weight[indices].to(dtype))
    bias = rl.randn(37).to(dtype)
    for x in (rl.randn(75), rl.randn(2, 3, 75), rl.randn(75, 40).T):
        y = _C.quantized_linear(x.to(dtype), *parts, bias)
        assert y.dtype == dtype and distance(y, F.linear(x, weight, bias.float())) < 0.015


def test_an_outlier_spoils_only_its_own_block():
    (values, _, scales, _), _ = matrix(16, 256, 8, grouped=False)
    values[:, 0] = 128
    x = rl.randn(3, 256)
    x[:, 5] = 1e4
    parts = values, None, scales, 256
    assert distance(_C.quantized_linear(x, *parts), F.linear(x, _C.dequantize_weight(*parts))) < 0.015


@pytest.mark.parametrize("bad", [float("nan"), float("inf")])
def test_an_input_that_is_not_finite_shows(bad):
    x = rl.randn(5, 75)
    x[3, 70] = bad
    finite = _C.quantized_linear(x, *matrix(20, 75, 4)[0]).isfinite()
    assert finite.sum(1).tolist() == [20, 20, 20, 0, 20]
    images = rl.randn(2, 3, 4, 4)
    images[1, 2, 3, 3] = bad
    y = _C.quantized_conv2d(images, *filters(4, 3, 1, 1)[0])
    assert y[0].isfinite().all() and y[1, :, 3, 3].isnan().all()


def test_empty_sizes():
    assert _C.quantized_linear(rl.ones(0, 9), *matrix(3, 9, 8)[0]).shape == (0, 3)
    assert _C.quantized_linear(rl.ones(2, 9), *matrix(0, 9, 8)[0]).shape == (2, 0)
    assert _C.quantized_linear(rl.ones(2, 0), *matrix(3, 0, 4)[0], rl.ones(3)).tolist() == [[1] * 3] * 2
    assert _C.quantized_conv2d(rl.ones(0, 3, 4, 4), *filters(5, 3, 3, 3)[0]).shape == (0, 5, 2, 2)


@pytest.mark.parametrize("channels, outputs, groups", [(3, 20, 1), (16, 33, 1), (12, 18, 3), (20, 20, 20), (4, 8, 4)])
@pytest.mark.parametrize("layout", [rl.contiguous_format, rl.channels_last])
def test_a_convolution_is_that_of_the_rounded_input(channels, outputs, groups, layout):
    parts, weight = filters(outputs, channels // groups, 3, 2)
    x, bias = rl.randn(2, channels, 9, 8).contiguous(memory_format=layout), rl.randn(outputs)
    settings = (2, 1), (1, 2), (1, 2), groups
    wanted = F.conv2d((x * 64).round().clamp(-100, 155) / 64, weight, bias, *settings)
    y = _C.quantized_conv2d(x, *parts, bias, *settings)
    assert distance(y, wanted) < 1e-3 and y.is_contiguous(memory_format=layout)
    assert distance(_C.quantized_conv2d(x[1].half(), *parts, bias, *settings), wanted[1]) < 0.01


def test_gradients_pass_straight_through():
    (parts, weight), (conv_parts, conv_weight) = matrix(37, 75, 4), filters(37, 2, 3, 3)
    for shape, ours, plain in [
        ((2, 3, 75), lambda x, b: _C.quantized_linear(x, *parts, b), lambda x, b: F.linear(x, weight, b)),
        ((2, 2, 5, 5), lambda x, b: _C.quantized_conv2d(x, *conv_parts, b), lambda x, b: F.conv2d(x, conv_weight, b)),
    ]:
        inputs = rl.randn(shape, requires_grad=True), rl.randn(37, requires_grad=True)
        grad, results = rl.randn_like(plain(*inputs)).requires_grad_(), []
        for layer in (ours, plain):
            first = rl.autograd.grad(layer(*inputs), inputs, grad, create_graph=True)
            results.append([*first, *rl.autograd.grad(first[0].square().sum(), grad)])
        assert all(distance(*pair) < 1e-3 for pair in zip(*results, strict=True))


def test_a_large_weight_is_widened_in_parts_for_its_gradient():
    parts, weight = matrix(1100, 4096, 4)
    x, grad = rl.randn(1, 4096, requires_grad=True), rl.randn(1, 1100)
    _C.quantized_linear(x, *parts).backward(grad)
    assert distance(x.grad, grad @ weight) < 1e-3


def test_the_bits_depend_on_neither_the_threads_nor_the_other_rows():
    if rl.get_default_device().type != "cpu":
        pytest.skip("a GPU chooses its kernel by the number of rows")
    (parts, _), (conv_parts, _), before = matrix(300, 200, 8), filters(70, 24, 3, 3), rl.get_num_threads()
    x, images, results = rl.randn(203, 200), rl.randn(2, 24, 15, 15), []
    try:
        for threads in (1, 2, 5):
            rl.set_num_threads(threads)
            results.append((_C.quantized_linear(x, *parts), _C.quantized_conv2d(images, *conv_parts)))
    finally:
        rl.set_num_threads(before)
    assert all(rl.equal(*pair) for other in results[1:] for pair in zip(results[0], other, strict=True))
    assert rl.equal(_C.quantized_linear(x[100], *parts), results[0][0][100])


def test_a_trace_takes_other_sizes():
    (parts, _), (conv_parts, _) = matrix(20, 40, 4), filters(5, 3, 3, 3)

    def function(tokens):
        scores = _C.quantized_linear(_C.quantized_embedding(tokens, *parts), *parts)
        return _C.quantized_conv2d(scores[:, None].expand(-1, 3, -1, -1), *conv_parts)

    traced, tokens = rl.jit.trace(function, rl.randint(20, (2, 4))), rl.randint(20, (3, 19))
    assert rl.equal(traced(tokens), function(tokens))


def test_bad_input_is_named():
    (values, multipliers, scales, _), _ = matrix(20, 40, 8)
    (weight, *others), x = filters(4, 3, 1, 1)[0], rl.ones(40)
    for call, cause in [
        (lambda: _C.quantized_linear(rl.ones(41), values, multipliers, scales, 40), r"weight of shape \[20, 40\]"),
        (lambda: _C.quantized_linear(x.double(), values, multipliers, scales, 40), "input must be float32, bfloat16"),
        (lambda: _C.quantized_linear(x, values[:1], multipliers, scales, 40), "values must be uint8"),
        (lambda: _C.quantized_linear(x, values, multipliers[:, :1], scales, 40), "multipliers must be int8"),
        (lambda: _C.quantized_linear(x, values, multipliers, scales.half(), 40), "scales must be float32"),
        (lambda: _C.quantized_linear(x, values, None, scales.clone().requires_grad_(), 40), "frozen"),
        (lambda: _C.quantized_linear(x, values, None, scales, 40, rl.ones(3)), r"bias of shape \[20\]"),
        (lambda: _C.pack_quantized(weight.flatten(1), 5), "4 or 8"),
        (lambda: _C.quantized_conv2d(rl.ones(1, 2, 3, 3), weight, *others), "expects 3 channels"),
        (lambda: _C.quantized_conv2d(rl.ones(1, 3, 3, 3), weight.float(), *others), "weight must be int8"),
    ]:
        with pytest.raises(RuntimeError, match=cause):
            call()
    for index in (20, -1):
        with pytest.raises(IndexError, match=f"index {index} is out of"):
            _C.quantized_embedding(rl.tensor([index]), values, multipliers, scales, 40).cpu()
