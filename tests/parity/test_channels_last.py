"""Layers keep `channels_last` where PyTorch's do, in their results and their gradients."""

import numpy as np
import pytest

import rushlight as rl

torch = pytest.importorskip("torch")


def called(name, *args, **options):
    return lambda lib, x: getattr(lib.nn.functional, name)(x, *args, **options)


def layer(name, *args, **options):
    return lambda lib, x: getattr(lib.nn, name)(*args, **options)(x)


IMAGES = {
    "conv": layer("Conv2d", 8, 6, 3),
    "conv_strided": layer("Conv2d", 8, 6, 3, 2, 1, groups=2),
    "conv_pointwise": layer("Conv2d", 8, 6, 1),
    "conv_depthwise": layer("Conv2d", 8, 8, 3, groups=8),
    "conv_same": layer("Conv2d", 8, 6, 3, padding="same"),
    "conv_transpose": layer("ConvTranspose2d", 8, 6, 3, 2),
    "max_pool": called("max_pool2d", 2),
    "avg_pool": called("avg_pool2d", 3, 1, 1),
    "adaptive_avg_pool": called("adaptive_avg_pool2d", (2, 3)),
    "adaptive_max_pool": called("adaptive_max_pool2d", (2, 3)),
    "batch_norm": layer("BatchNorm2d", 8),
    "batch_norm_eval": lambda lib, x: lib.nn.BatchNorm2d(8).eval()(x),
    "group_norm": layer("GroupNorm", 2, 8),
    "instance_norm": layer("InstanceNorm2d", 8),
    "layer_norm": layer("LayerNorm", 4),
    "bilinear": called("interpolate", scale_factor=2, mode="bilinear"),
    "bicubic": called("interpolate", (5, 7), mode="bicubic"),
    "nearest": called("interpolate", scale_factor=2),
    "area": called("interpolate", (3, 2), mode="area"),
    "pixel_shuffle": called("pixel_shuffle", 2),
    "pixel_unshuffle": called("pixel_unshuffle", 2),
    "channel_shuffle": called("channel_shuffle", 2),
    "pad": called("pad", (1, 2, 0, 1)),
    "pad_reflect": called("pad", (1, 2, 0, 1), "reflect"),
    "pad_replicate": called("pad", (1, 2, 0, 1), "replicate"),
    "pad_circular": called("pad", (1, 2, 0, 1), "circular"),
    "cat": lambda lib, x: lib.cat([x, x * 2], 1),
    "cat_mixed": lambda lib, x: lib.cat([x, x.contiguous()], 1),
    "stack": lambda lib, x: lib.stack([x[0], x[1]]),
    "flip": lambda lib, x: x.flip(1, 3),
    "relu": called("relu"),
    "leaky_relu": called("leaky_relu"),
    "relu6_in_place": lambda lib, x: lib.nn.functional.relu6(x * 9, True),
    "dropout": called("dropout", 1e-9),
    "dropout2d": called("dropout2d", 1e-9),
    "crop_then_pool": lambda lib, x: lib.nn.functional.avg_pool2d(x[:, :, 1:, 1:], 2, 1),
}
VOLUMES = {
    "conv3d": layer("Conv3d", 8, 6, 3, padding=1),
    "max_pool3d": called("max_pool3d", 2),
    "batch_norm3d": layer("BatchNorm3d", 8),
    "group_norm3d": layer("GroupNorm", 2, 8),
    "trilinear": called("interpolate", scale_factor=2, mode="trilinear"),
    "pad3d": called("pad", (1, 2, 0, 1, 1, 1), "replicate"),
    "cat3d": lambda lib, x: lib.cat([x, x * 2], 2),
}


def outcome(lib, function, shape, is_last):
    lib.manual_seed(0)
    layout = lib.channels_last if len(shape) == 4 else lib.channels_last_3d
    x = lib.randn(shape).contiguous(memory_format=layout if is_last else lib.contiguous_format)
    with lib.no_grad():
        inferred = function(lib, x)
    lib.manual_seed(1)
    y = function(lib, x.requires_grad_())
    lib.manual_seed(2)
    (dx,) = lib.autograd.grad(y, x, lib.empty_like(y).copy_(lib.randn(y.shape)))
    formats = [(tensor.is_contiguous(), tensor.is_contiguous(memory_format=layout)) for tensor in (inferred, y, dx)]
    return formats, y.detach().numpy(), dx.numpy()


@pytest.mark.parametrize("is_last", [True, False])
@pytest.mark.parametrize("name", IMAGES | VOLUMES)
def test_formats_and_values(name, is_last):
    function, shape = (IMAGES[name], (2, 8, 6, 4)) if name in IMAGES else (VOLUMES[name], (2, 8, 4, 6, 4))
    found, expected = (outcome(lib, function, shape, is_last) for lib in (rl, torch))
    # PyTorch makes this one gradient contiguous.
    compared = 2 if name == "bicubic" else 3
    assert found[0][:compared] == expected[0][:compared]
    for ours, theirs in zip(found[1:], expected[1:], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5, rtol=1e-4)


def test_a_weight_passes_its_format_on():
    conv = rl.nn.Conv2d(3, 4, 3).to(memory_format=rl.channels_last)
    y = conv(rl.randn(2, 3, 6, 6))
    (gradient,) = rl.autograd.grad(y.sum(), conv.weight)
    assert y.is_contiguous(memory_format=rl.channels_last) and gradient.stride() == conv.weight.stride()


def test_dropout_drops_the_same_elements_of_the_gradient():
    x = rl.ones(2, 8, 6, 4).contiguous(memory_format=rl.channels_last).requires_grad_()
    y = rl.dropout(x, 0.5, True)
    y.backward(rl.ones(y.shape))
    assert rl.equal(x.grad, y) and 0 < y.count_nonzero() < y.numel()


def test_second_derivatives():
    x = rl.randn(2, 2, 4, 4, dtype=rl.float64).contiguous(memory_format=rl.channels_last).requires_grad_()
    nn = rl.nn
    layers = (
        nn.Conv2d(2, 4, 3, padding=1),
        nn.BatchNorm2d(4),
        nn.GroupNorm(2, 4),
        nn.MaxPool2d(2),
        nn.AvgPool2d(2, 1, 1),
    )
    assert rl.autograd.gradgradcheck(nn.Sequential(*layers).double(), [x])


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
@pytest.mark.parametrize("channels", [8, 75])
@pytest.mark.parametrize(
    "pool",
    [
        called("max_pool2d", 3, 2, 1),
        called("max_pool2d", (2, 3), (1, 2), (0, 1), (2, 1), ceil_mode=True),
        called("avg_pool2d", (3, 2), 2, 1, ceil_mode=True),
        called("avg_pool2d", 3, 1, 1, count_include_pad=False),
        called("adaptive_avg_pool2d", (4, 3)),
        called("adaptive_max_pool2d", (4, 3)),
    ],
)
def test_pooling_without_gradients(pool, channels, dtype):
    values = np.random.default_rng(0).standard_normal((2, 9, 11, channels)).astype(np.float32)
    values[0, 4, 5, 3], values[1, 0, 0, 7] = np.nan, -np.inf
    ours, theirs = (pool(lib, lib.tensor(values).to(getattr(lib, dtype)).permute(0, 3, 1, 2)) for lib in (rl, torch))
    assert ours.stride() == theirs.stride()
    tolerance = 1e-2 if dtype == "bfloat16" else 1e-6
    np.testing.assert_allclose(ours.float().numpy(), theirs.float().numpy(), rtol=tolerance, atol=tolerance)
