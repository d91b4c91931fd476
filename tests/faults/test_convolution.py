"""The fast method for 3x3 layers shows in nothing but the last bits."""

import math

import pytest

import rushlight as rl
from rushlight.nn import functional as F


def direct(x, weight):
    return (weight.flatten(1) @ F.unfold(x, 3, padding=1)).view(len(x), -1, *x.shape[2:])


@pytest.mark.parametrize("convolve", [F.conv2d, F.conv_transpose2d])
def test_a_masked_layer_does_not_see_the_masked_pixels(convolve):
    weight, x = rl.randn(64, 64, 3, 3), rl.randn(4, 64, 16, 16)
    weight[:, :, 2 if convolve is F.conv2d else 0] = 0
    later = x.clone()
    later[:, :, 9:] *= 100
    assert rl.equal(convolve(x, weight, padding=1)[:, :, :9], convolve(later, weight, padding=1)[:, :, :9])


def test_masked_pixels_get_no_gradient():
    weight, x = rl.randn(64, 64, 3, 3), rl.randn(4, 64, 16, 16, requires_grad=True)
    weight[:, :, 1, 1:] = weight[:, :, 2] = 0
    F.conv2d(x, weight, padding=1)[:, :, 8, 8].square().sum().backward()
    assert x.grad[:, :, 8, 7].all() and not x.grad[:, :, 8, 8:].any() and not x.grad[:, :, 9:].any()


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("layout", [rl.contiguous_format, rl.channels_last])
def test_a_single_zero_tap_contributes_nothing(transposed, groups, layout):
    convolve = F.conv_transpose2d if transposed else F.conv2d
    weight = rl.randn(96 * groups, 64, 3, 3)
    x = rl.randn(3, (96 if transposed else 64) * groups, 10, 10).contiguous(memory_format=layout)
    before = convolve(x, weight, padding=1, groups=groups)
    single = rl.zeros_like(weight)
    single[-5, 7, 1, 1] = weight[-5, 7, 1, 1]
    weight -= single
    y = convolve(x, weight, padding=1, groups=groups)
    rl.testing.assert_close(y + convolve(x, single, padding=1, groups=groups), before, atol=1e-3, rtol=0)
    source, target = (-5, 7 - 64) if transposed else (7 - 64, -5)
    x[:, source, 4, 4] = 1e6
    assert rl.equal(convolve(x, weight, padding=1, groups=groups)[:, target, 4, 4], y[:, target, 4, 4])


@pytest.mark.parametrize("sign", [1, -1])
def test_data_of_one_sign_keeps_it(sign):
    x, dy = (rl.rand(4, 64, 16, 16) ** 8 * (rl.rand(4, 64, 16, 16) < 0.01) for _ in range(2))
    weight = (sign * (rl.rand(64, 64, 3, 3) + 0.01) ** 16).requires_grad_()
    y = F.conv2d(x.requires_grad_(), weight, padding=1)
    y.backward(dy)
    assert (sign * y >= 0).all() and (sign * x.grad >= 0).all() and (weight.grad >= 0).all()


@pytest.mark.parametrize("value", [math.inf, -math.inf, math.nan])
def test_an_input_that_is_not_finite_reaches_only_its_own_results(value):
    x, weight = rl.randn(4, 64, 15, 16), rl.randn(60, 64, 3, 3, requires_grad=True)
    clean = F.conv2d(x, weight, padding=1)
    x[1, 3, 0, 5] = x[2, 60, 8, 9] = value
    found, expected = F.conv2d(x, weight, padding=1), direct(x, weight)
    rl.testing.assert_close(found, expected, equal_nan=True, atol=1e-3, rtol=0)
    assert rl.equal(found[found.isfinite()], clean[found.isfinite()])
    dy = rl.randn_like(found)
    gradients = (rl.autograd.grad(y, weight, dy) for y in (found, expected))
    rl.testing.assert_close(*gradients, equal_nan=True, atol=1e-3, rtol=0)


def test_a_layer_with_one_masked_filter_does_not_leak_there():
    weight, x = rl.randn(64, 64, 3, 3), rl.randn(4, 64, 16, 16)
    weight[37, :, 2] = 0
    later = x.clone()
    later[:, :, 9:] *= 100
    assert rl.equal(F.conv2d(x, weight, padding=1)[:, 37, :9], F.conv2d(later, weight, padding=1)[:, 37, :9])
