"""Resizing, sampling, padding, pooling, norms and convolution gradients, on shapes and settings beyond the samples."""

import itertools

import numpy as np
import pytest

import rushlight
from tests.parity.functional_helpers import LIBRARIES, assert_same, normal, tensors, uniform

pytestmark = [pytest.mark.any_device, pytest.mark.filterwarnings("ignore::UserWarning")]

RESIZINGS = [{"size": 1}, {"size": 7}, {"size": 16}, {"scale_factor": 0.45}, {"scale_factor": 1.7}]
RESIZINGS.append({"scale_factor": 1.7, "recompute_scale_factor": True})


@pytest.mark.parametrize(
    ("mode", "rank", "options"),
    [(mode, rank, {}) for mode in ("nearest", "nearest-exact", "area") for rank in (1, 2, 3)]
    + [
        (mode, rank, {"align_corners": aligned})
        for mode, rank in (("linear", 1), ("bilinear", 2), ("bicubic", 2), ("trilinear", 3))
        for aligned in (False, True)
    ]
    + [(mode, 2, {"antialias": True}) for mode in ("bilinear", "bicubic", "lanczos")]
    + [(mode, 2, {"antialias": True, "align_corners": True}) for mode in ("bilinear", "bicubic")],
)
def test_interpolate(mode, rank, options):
    for resizing, batch in itertools.product(RESIZINGS, (2, 0)):
        settings = {"mode": mode} | options | resizing
        x = normal(batch, 2, *(11, 7, 5)[:rank])
        assert_same(lambda F, x, settings=settings: F.interpolate(x, **settings), x, order=2 if batch else 0)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_nearest_picks_the_same_neighbour_at_every_ratio(mode):
    for size in (2, 14, 26, 49, 122, 300):
        x = np.arange(size, dtype=np.float32).reshape(1, 1, 1, -1)
        assert_same(
            lambda F, x: tuple(F.interpolate(x, (1, length), mode=mode) for length in range(1, 128)), x, order=0
        )


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_interpolate_bytes_to_within_one_level(mode, antialias):
    image = (uniform(1, 3, 20, 17) * 268).astype(np.uint8)
    ours, theirs = (
        library.nn.functional.interpolate(library.tensor(image), (9, 30), mode=mode, antialias=antialias).cpu().numpy()
        for library in LIBRARIES
    )
    assert ours.dtype == np.uint8 and np.abs(ours.astype(int) - theirs).max() <= 1


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_grid_sample(mode, padding, aligned):
    def sample(F, x, grid):
        return F.grid_sample(x, grid, mode, padding, aligned)

    assert_same(sample, normal(2, 3, 4, 5), normal(2, 6, 7, 2) * 2)
    assert_same(sample, normal(2, 3, 1, 5), normal(2, 6, 7, 2) * 2)
    assert_same(sample, normal(0, 3, 4, 5), normal(0, 6, 7, 2))
    corners = np.array(list(itertools.product([-3.0, -1, -0.5, 0, 1, 2], repeat=2))).reshape(1, 6, 6, 2)
    assert_same(sample, normal(1, 2, 5, 4), corners)
    if mode != "bicubic":
        assert_same(sample, normal(2, 2, 3, 4, 5), normal(2, 3, 4, 2, 3))
    inputs = tensors(rushlight, [normal(1, 1, 3, 3), normal(1, 2, 1, 2)], requires_grad=True)
    assert rushlight.autograd.gradgradcheck(lambda x, grid: sample(rushlight.nn.functional, x, grid), inputs)


def test_grid_sample_reads_nothing_for_points_outside():
    grid = np.array([[[[5, 0], [1e30, 0], [np.nan, 0], [np.inf, 0]]]])
    assert_same(lambda F, x, grid: F.grid_sample(x, grid), np.full((1, 1, 2, 2), np.inf), grid, order=0)


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("size", [(2, 3, 4, 5), (2, 1, 1, 3), (2, 1, 3, 2, 4)])
def test_affine_grid(size, aligned):
    assert_same(lambda F, theta: F.affine_grid(theta, size, aligned), normal(2, len(size) - 2, len(size) - 1))


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
@pytest.mark.parametrize("amounts", [(4, 0), (-2, 2), (2, -1, -1, 3), (0, 0, 0, 0), (1, 2, 3, 0, 2, 1)])
def test_pad(mode, amounts):
    plane = (3, 4, 5)[-len(amounts) // 2 :]
    for outer in ((2,), (2, 3), (0, 2)):
        assert_same(lambda F, x: F.pad(x, amounts, mode) ** 2, normal(*outer, *plane), order=2)


@pytest.mark.parametrize("outer", [(), (2,), (0,)])
@pytest.mark.parametrize("settings", [(1, 1, 0, 1), ((2, 3), (2, 1), (1, 2), (1, 3)), (3, 2, 2, 2)])
def test_unfold_and_fold(outer, settings):
    def there_and_back(F, x):
        blocks = F.unfold(x, *settings)
        return blocks, F.fold(blocks**2, (5, 7), *settings)

    assert_same(there_and_back, normal(*outer, 2, 5, 7), order=2)


@pytest.mark.parametrize(
    "call",
    [
        lambda F, x: F.interpolate(x, x.shape[2:]),
        lambda F, x: F.pad(x, (0, 0)),
        lambda F, x: F.unfold(x, 1),
        lambda F, x: F.pixel_shuffle(x, 1),
        lambda F, x: F.channel_shuffle(x, 1),
    ],
)
def test_result_is_a_copy_even_when_nothing_moves(call):
    x = rushlight.ones(1, 2, 3, 3)
    call(rushlight.nn.functional, x).zero_()
    assert x.sum() == 18


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_pooling_variants(rank):
    def pools(F, x):
        def pool(name, *args, **kwargs):
            return getattr(F, name.format(f"{rank}d"))(*args, **kwargs)

        peaks, places = pool("max_pool{}_with_indices", x, 2)
        wanted = (3, None, 2)[:rank]
        return (
            pool("max_unpool{}", peaks, places, 2, output_size=x.shape),
            *pool("adaptive_max_pool{}_with_indices", x, wanted),
            pool("adaptive_avg_pool{}", x, wanted),
            *(pool("lp_pool{}", x.abs(), power, 2, ceil_mode=True) for power in (1, 2.5, np.inf, -np.inf)),
        )

    assert_same(pools, normal(2, 3, *(5, 4, 7)[:rank]), order=2)


@pytest.mark.parametrize("own_statistics", [True, False])
def test_instance_norm_with_running_statistics(own_statistics):
    def norm(F, x, weight, bias):
        mean, variance = bias.detach().clone(), weight.detach().clone()
        return F.instance_norm(x, mean, variance, weight, bias, own_statistics, 0.3), mean, variance

    assert_same(norm, normal(4, 3, 5, 2) + 100, uniform(3), normal(3), order=2, tolerance=1e-7)


def test_group_and_local_response_norm_to_second_order():
    def norms(F, x, weight, bias):
        return F.group_norm(x, 2, weight, bias), F.local_response_norm(x, 4, 0.5), F.local_response_norm(x[..., 0], 9)

    assert_same(norms, normal(3, 6, 4, 2), uniform(6), normal(6), order=2, tolerance=1e-7)


def test_conv_tbc():
    assert_same(lambda F, *tensors: F.conv_tbc(*tensors, 1), normal(6, 2, 3), normal(3, 3, 4), normal(4))


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("settings", [(1, 0, 1, 1), (2, 1, 2, 2), (3, 2, 1, 4)])
def test_convolution_gradients(rank, settings):
    def gradients(F, x, weight):
        grad = LIBRARIES[F is not rushlight.nn.functional].nn.grad
        upstream = getattr(F, f"conv{rank}d")(x, weight, None, *settings).sin()
        return (
            getattr(grad, f"conv{rank}d_input")(x.shape, weight, upstream, *settings),
            getattr(grad, f"conv{rank}d_weight")(x, weight.shape, upstream, *settings),
        )

    assert_same(gradients, normal(2, 4, *(8, 5, 6)[:rank]), normal(8, 4 // settings[3], *(3, 2, 2)[:rank]))
