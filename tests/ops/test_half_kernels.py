"""Layers on 16-bit floats compute in float32, round once, and make no float32 copy of a whole array."""

import pytest

import rushlight as torch
import rushlight.nn.functional as F

HALVES = [torch.bfloat16, torch.float16]
LAST = torch.channels_last

# Each is a function and the shapes of its arguments.
LAYERS = {
    "linear": (F.linear, [(130, 531), (270, 531), (270,)]),
    "short_linear": (F.linear, [(20, 300), (70, 300), (70,)]),
    "long_sum": (torch.matmul, [(20, 5001), (5001, 24)]),
    "batched": (torch.matmul, [(3, 40, 33), (3, 33, 50)]),
    "conv": (lambda x, w, b: F.conv2d(x, w, b, 1, 1), [(4, 32, 12, 13), (40, 32, 3, 3), (40,)]),
    "conv_last": (lambda x, w: F.conv2d(x.contiguous(memory_format=LAST), w, None, 2), [(2, 18, 9, 9), (20, 18, 3, 3)]),
    "stem": (lambda x, w, b: F.conv2d(x, w, b, 2, 2), [(3, 3, 21, 40), (8, 3, 5, 5), (8,)]),
    "pointwise": (F.conv2d, [(2, 24, 8, 16), (40, 24, 1, 1), (40,)]),
    "depthwise": (lambda x, w: F.conv2d(x, w, None, 1, 3, 1, 20), [(2, 20, 9, 9), (20, 1, 7, 7)]),
    "stencil": (lambda x, w, b: F.conv2d(x, w, b, 2, 1, 1, 9), [(2, 9, 30, 41), (9, 1, 3, 3), (9,)]),
    "layer_norm": (lambda x, w, b: F.layer_norm(x, (77,), w, b), [(300, 77), (77,), (77,)]),
    "rms_norm": (lambda x, w: F.rms_norm(x, (77,), w, 1e-5), [(300, 77), (77,)]),
    "batch_norm": (lambda x, w, b: F.batch_norm(x, None, None, w, b, True), [(9, 21, 5, 7), (21,), (21,)]),
    "batch_norm_rows": (lambda x, w, b: F.batch_norm(x, None, None, w, b, True), [(90, 21), (21,), (21,)]),
    "group_norm": (lambda x, w, b: F.group_norm(x, 3, w, b), [(4, 12, 5, 7), (12,), (12,)]),
    "max_pool": (lambda x: F.max_pool2d(x, 3, 2, 1), [(3, 23, 30, 31)]),
    "max_pool_2x2": (lambda x: F.max_pool2d(x, 2), [(3, 23, 32, 32)]),
    "avg_pool": (lambda x: F.avg_pool2d(x, 3, 2, 1), [(3, 23, 30, 31)]),
    "avg_pool_last": (lambda x: F.avg_pool2d(x.contiguous(memory_format=LAST), 3, 2, 1), [(5, 23, 30, 31)]),
    "max_pool_last": (lambda x: F.max_pool2d(x.contiguous(memory_format=LAST), 3, 2, 1), [(5, 23, 30, 31)]),
    "nll_loss": (lambda x: F.nll_loss(x, torch.arange(50) % 7), [(50, 7)]),
}


def assert_rounded_once(found, exact):
    limits = torch.finfo(found.dtype)
    allowed = limits.eps / 2 * exact.abs().clamp(min=limits.tiny) + 1e-5 * exact.abs().max()
    assert ((found.double() - exact).abs() <= allowed).all()


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("name", LAYERS)
def test_results_and_gradients_are_rounded_once(name, dtype):
    torch.manual_seed(0)
    layer, shapes = LAYERS[name]
    narrow = [torch.randn(shape).to(dtype).requires_grad_() for shape in shapes]
    wide = [argument.detach().double().requires_grad_() for argument in narrow]
    found, exact = layer(*narrow), layer(*wide)
    assert_rounded_once(found, exact)
    with torch.no_grad():
        assert_rounded_once(layer(*narrow), exact)
    gradient = torch.randn_like(found)
    gradients = torch.autograd.grad(found, narrow, gradient), torch.autograd.grad(exact, wide, gradient.double())
    for pair in zip(*gradients, strict=True):
        assert_rounded_once(*pair)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("function", [F.softmax, F.log_softmax])
@pytest.mark.parametrize("shape", [(700, 101), (3, 40_000), (50, 30, 37)])
def test_softmax_in_blocks_is_that_of_float32(function, shape, dtype):
    torch.manual_seed(0)
    x = torch.randn(shape).to(dtype).requires_grad_()
    y, gradient = function(x, 1), torch.randn(shape).to(dtype)
    assert torch.equal(y, function(x.float(), 1).to(dtype))
    found, y, gradient = torch.autograd.grad(y, x, gradient)[0], y.double(), gradient.double()
    if function is F.softmax:
        assert_rounded_once(found, y * (gradient - (gradient * y).sum(1, keepdim=True)))
    else:
        assert_rounded_once(found, gradient - y.exp() * gradient.sum(1, keepdim=True))


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize(
    ("layer", "shapes"),
    [
        (F.linear, [(128, 1024), (4096, 1024)]),
        (F.linear, [(32768, 128), (16, 128)]),
        (F.conv2d, [(64, 16, 64, 64), (8, 16, 2, 2)]),
        (lambda x: F.layer_norm(x, (1024,)), [(4096, 1024)]),
        (lambda x: F.group_norm(x, 4), [(64, 16, 64, 64)]),
        (lambda x: x.softmax(1), [(4096, 1024)]),
        (lambda x: F.avg_pool2d(x, 2), [(64, 64, 32, 32)]),
    ],
)
def test_scratch_memory_is_smaller_than_the_largest_operand(layer, shapes, dtype):
    arguments, threads = [torch.ones(shape, dtype=dtype) for shape in shapes], torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        torch.memory.reset_peak()
        result = layer(*arguments)
        stats = torch.memory.stats()
    finally:
        torch.set_num_threads(threads)
    assert result.dtype == dtype
    assert stats.peak_bytes - stats.live_bytes < max(argument.nbytes for argument in arguments) / 2
