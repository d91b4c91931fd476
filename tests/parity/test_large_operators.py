"""Operators whose kernels work in tiles, or that choose a method by size, at sizes that cross those edges."""

import numpy as np
import pytest

import rushlight as rl
import rushlight.nn.functional as F
from tests.parity.functional_helpers import LIBRARIES, assert_same, normal, torch

pytestmark = [pytest.mark.any_device, pytest.mark.filterwarnings("ignore::UserWarning")]


def assert_equal(call, *arrays):
    ours, theirs = (call(library, *map(library.tensor, arrays)).cpu().numpy() for library in LIBRARIES)
    np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("p", [1, 2, np.inf])
def test_distances(p):
    def between(F, a, b):
        library = rl if isinstance(a, rl.Tensor) else torch
        return library.cdist(a, b, p, "donot_use_mm_for_euclid_dist")

    assert_same(lambda F, x: F.pdist(x, p), normal(133, 5))
    assert_same(lambda F, x: F.pdist(x, p), normal(7, 259))
    assert_same(between, normal(2, 1, 9, 37), normal(3, 19, 37))


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_grid_sample_of_channels_last_images(mode):
    def sample(F, x, grid):
        return F.grid_sample(x.permute(0, 3, 1, 2), grid, mode, "zeros", False)

    assert_same(sample, normal(2, 6, 7, 11), normal(2, 13, 11, 2))


def test_kernels_take_a_batch_of_samples():
    x, grid = rl.tensor(normal(3, 2, 2, 4, 5)), rl.tensor(normal(2, 3, 3, 2))
    for function in (
        lambda x: F.grid_sample(x, grid, align_corners=True),
        lambda x: F.pdist(x[0, 0]),
        lambda x: rl.cdist(x, grid[0, 0].repeat(1, 3)[:, :5], 1),
        lambda x: rl.special.legendre_polynomial_p(x, rl.arange(5)) + rl.special.i0e(x),
    ):
        rl.testing.assert_close(rl.vmap(function)(x), rl.stack([function(sample) for sample in x]))


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "int32", "int64"])
def test_integer_products_wrap(dtype):
    limits, random = np.iinfo(dtype), np.random.default_rng(0)
    for m, k, n in [(131, 5, 35), (6, 259, 9), (3, 40, 1)]:
        a, b = (random.integers(limits.min, limits.max, shape, dtype) for shape in [(2, m, k), (2, n, k)])
        assert_equal(lambda library, a, b: a @ b.mT, a, b)
        assert_equal(lambda library, a, b: library.addmm(b[0, :, 0], a[0], b[1].T.contiguous()), a, b)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("size", [(9, 150), (40, 3)])
def test_resized_bytes_are_the_rounded_floats(mode, channels_last, size):
    x = (rl.tensor(normal(1, 3, 21, 139)) * 100 + 128).clamp(0, 255).byte()
    x = x.contiguous(memory_format=rl.channels_last) if channels_last else x
    resized = x
    for lengths in ((21, size[1]), size):
        exact = F.interpolate(resized.double(), lengths, mode=mode, antialias=True).clamp(0, 255)
        resized = F.interpolate(resized, lengths, mode=mode, antialias=True)
        # The positions of the taps are rounded to float32.
        assert (resized - exact).abs().max() < 0.51
    assert rl.equal(F.interpolate(x, size, mode=mode, antialias=True), resized)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "int64"])
def test_floats_become_integers_alike_beside_a_huge_one(dtype):
    values = np.float32(normal(700) * 1e4)
    values[300] = 3e10
    expected = values.astype(np.int64).astype(dtype)
    np.testing.assert_array_equal(rl.tensor(values).to(getattr(rl, dtype)).cpu().numpy(), expected)


@pytest.mark.parametrize("shift", [1, 7, 993])
def test_long_rows_roll(shift):
    assert_equal(lambda library, x: x.roll(shift, 1), np.float32(normal(20, 1000)))


def test_triangles_of_every_offset():
    for rows, columns in [(0, 3), (3, 0), (4, 6), (6, 2)]:
        for offset in range(-8, 9):
            assert_equal(lambda library, given=(rows, columns, offset): library.tril_indices(*given))
            assert_equal(lambda library, given=(rows, columns, offset): library.triu_indices(*given))


@pytest.mark.parametrize("order", [0, 1, 2, 8, 9])
def test_polygamma_is_accurate(order):
    mp = pytest.importorskip("mpmath")
    x = np.concatenate([np.geomspace(1e-20, 1e20, 21), np.linspace(0.1, 25, 20), [-2.3]])
    exact = [float(mp.psi(order, point)) for point in x]
    np.testing.assert_allclose(rl.polygamma(order, rl.tensor(x)).cpu().numpy(), exact, rtol=2e-14)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("rows", [5, 500])
def test_bags_of_a_table_that_must_be_copied(mode, rows):
    ids = np.random.default_rng(0).integers(0, rows, (7, 6))
    assert_same(lambda F, ids, table: F.embedding_bag(ids, table.T, mode=mode), ids, normal(9, rows))
