"""The special functions beside mpmath over their whole range, and beside PyTorch in what its samples leave out."""

import itertools
import math
import warnings

import numpy as np
import pytest

import rushlight as rl
from rushlight import special

mp = pytest.importorskip("mpmath")
torch = pytest.importorskip("torch")

INF, NAN = math.inf, math.nan
DTYPES = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def spread(*ranges):
    """Points from each `(low, high)`: geometric if both are of one sign, else even."""
    random, points = np.random.default_rng(0), []
    for low, high in ranges:
        shares = np.append(random.random(14), [0, 1])
        logs = np.log(np.abs([low, high])) if low and high and (low > 0) == (high > 0) else None
        points.append(
            low + (high - low) * shares if logs is None else np.sign(low) * np.exp(np.interp(shares, [0, 1], logs))
        )
    return np.concatenate(points)


def erfcx(x):
    return mp.exp(x * x) * mp.erfc(x) if x < 1e10 else 1 / (x * mp.sqrt(mp.pi))


def log_ndtr(x):
    return mp.log1p(-mp.ncdf(-x)) if x > 0 else mp.log(erfcx(-x / mp.sqrt(2)) / 2) - x * x / 2


def ndtri(p):
    if p >= 0.5:
        return mp.sqrt(2) * mp.erfinv(2 * p - 1)
    return mp.findroot(lambda x: mp.log(mp.ncdf(x) / p), -mp.sqrt(-2 * mp.log(2 * p)))


def wave_height(x):
    return min(abs(x), 1 / mp.sqrt(abs(x)), 0.5) if x else 0


POSITIVE = [(1e-300, 1e-30), (1e-30, 1e-2), (1e-2, 1), (1, 6), (6, 8), (8, 90), (90, 713), (1e3, 1e30), (1e30, 1e300)]
REAL = [*POSITIVE, (-10, 0), (-10, -1e3)]
NORMAL = [*POSITIVE, (-4, 4), (4, 38), (-4, -27), (-27, -1e30)]
# For each: the reference, where to try it, and for a function that oscillates, the size that errors count against.
UNARY = {
    "i0": (lambda x: mp.besseli(0, x), REAL, None),
    "i1": (lambda x: mp.besseli(1, x), REAL, None),
    "i0e": (lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), REAL, None),
    "i1e": (lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), REAL, None),
    "modified_bessel_i0": (lambda x: mp.besseli(0, x), [(-20, 20)], None),
    "modified_bessel_i1": (lambda x: mp.besseli(1, x), [(-20, 20)], None),
    "modified_bessel_k0": (lambda x: mp.besselk(0, x), POSITIVE[2:7], None),
    "modified_bessel_k1": (lambda x: mp.besselk(1, x), POSITIVE[2:7], None),
    "scaled_modified_bessel_k0": (lambda x: mp.besselk(0, x) * mp.exp(x), POSITIVE, None),
    "scaled_modified_bessel_k1": (lambda x: mp.besselk(1, x) * mp.exp(x), POSITIVE, None),
    "bessel_j0": (lambda x: mp.besselj(0, x), REAL, wave_height),
    "bessel_j1": (lambda x: mp.besselj(1, x), REAL, wave_height),
    "bessel_y0": (lambda x: mp.bessely(0, x), POSITIVE, wave_height),
    "bessel_y1": (lambda x: mp.bessely(1, x), POSITIVE, wave_height),
    "spherical_bessel_j0": (mp.sinc, REAL, None),
    # Beyond 3, the rounding of x^1.5 shows.
    "airy_ai": (
        mp.airyai,
        [(-4, 0), (0, 1.5), (1.5, 10), (10, 110), (-4, -20), (-20, -1e6)],
        lambda x: (abs(x) ** -0.25 / 2 if x < -1 else abs(mp.airyai(x))) * max(1, abs(x) ** 1.5 / 5),
    ),
    "erfcx": (erfcx, NORMAL[:-1], None),
    "log_ndtr": (log_ndtr, [*NORMAL[:6], *NORMAL[9:]], None),
    "ndtri": (ndtri, [(1e-320, 1e-40), (1e-40, 1e-3), (1e-3, 0.1), (0.1, 0.9), (0.49, 0.51), (0.9, 0.9999999)], None),
}


def worst_error(function, reference, operands, dtype, scale=None):
    """The largest relative error in units of the dtype's epsilon, and where it is. Overflows must be infinite."""
    with np.errstate(over="ignore"):
        rows = np.stack(operands, 1).astype(dtype)
    rows, limits = rows[(np.isfinite(rows) & (rows != 0)).all(1)], np.finfo(dtype)
    errors = []
    with mp.workdps(40):
        for row, value in zip(rows.tolist(), function(*rl.tensor(rows).unbind(1)).tolist(), strict=True):
            exact = reference(*map(mp.mpf, row))
            if abs(exact) > float(limits.max):
                assert value == mp.sign(exact) * INF, row
                continue
            assert math.isfinite(value), row
            size = max(abs(exact), float(limits.tiny), scale(*row, exact) if scale else 0)
            errors.append((float(abs(value - exact) / size / float(limits.eps)), row))
    return max(errors)


@DTYPES
@pytest.mark.parametrize("name", UNARY)
def test_functions_of_one_operand_are_accurate(name, dtype):
    reference, ranges, height = UNARY[name]
    scale = height and (lambda x, exact: height(x))
    error, where = worst_error(getattr(special, name), reference, [spread(*ranges)], dtype, scale)
    assert error < 8, where


def incomplete_gamma(a, x, is_upper):
    if a < 1000:
        return mp.gammainc(a, *((x, mp.inf) if is_upper else (0, x)), regularized=True)
    # Here mpmath's series give up, so the nearer tail is integrated.
    width = x / (abs(x - a) + mp.sqrt(a))
    step, peak = width if x > a else -width, (a - 1) * mp.log(x) - x
    ends = [0, 5, 20, 60] if x > a else [0, *(min(end, x / width * 0.999) for end in (5, 20, 60))]
    tail = mp.quad(lambda t: mp.exp((a - 1) * mp.log1p(step * t / x) - step * t), ends, method="gauss-legendre")
    tail *= width * mp.exp(peak - mp.loggamma(a))
    return tail if is_upper == (x > a) else 1 - tail


@DTYPES
@pytest.mark.parametrize("is_upper", [False, True])
def test_incomplete_gamma_functions_are_accurate(is_upper, dtype):
    shapes = [1e-30, 1e-5, 0.1, 0.5, 0.99, 1, 1.3, 2.5, 3.99, 4, 9.3, 19.99, 20, 47.1, 600.3]
    ratios = [0.01, 0.29, 0.31, 0.7, 0.99, 1, 1.2, 2.29, 2.31, 6]
    points = [(a, x) for a in shapes for x in [1e-25, 1e-3, 0.6, 1.49, 1.51, 3, 30, 720, a + 0.49, a + 0.51]]
    points += [(a, a * ratio) for a in shapes for ratio in ratios]
    points += [(a, a + spreads * a**0.5) for a in (1e5, 1e12) for spreads in (-20, -1, 0.1, 7)]
    error, where = worst_error(
        special.gammaincc if is_upper else special.gammainc,
        lambda a, x: incomplete_gamma(a, x, is_upper),
        np.array(points).T,
        dtype,
        # An exponential magnifies the rounding of its argument.
        lambda a, x, exact: exact * abs(mp.log(exact)) / 5 if dtype == np.float64 else 0,
    )
    assert error < (16 if dtype == np.float64 else 1), where


def hurwitz_zeta(s, q):
    # mpmath's own stops at an absolute error, which is no good for small results.
    head, end = mp.fsum((q + k) ** -s for k in range(120)), q + 120
    corrections = (mp.bernoulli(k) / mp.factorial(k) * mp.rf(s, k - 1) / end ** (k - 1) for k in range(2, 24, 2))
    return head + end**-s * (end / (s - 1) + 0.5 + mp.fsum(corrections))


@DTYPES
def test_zeta_is_accurate(dtype):
    with mp.workdps(40):
        assert mp.almosteq(hurwitz_zeta(mp.mpf(2.5), mp.mpf(0.75)), mp.zeta(2.5, 0.75), 1e-30)
    points = [
        *itertools.product([1.00001, 1.5, 2, 3.7, 8, 15, 40, 130], [1e-20, 0.01, 0.9, 1, 3.3, 7, 25, 80, 1e6, 1e25])
    ]
    points += [*itertools.product([2, 3, 8], [-1e-5, -0.3, -1.75, -40.1]), (1.5, 1e300), (1e9, 1), (1e9, 2)]
    error, where = worst_error(special.zeta, hurwitz_zeta, np.array(points).T, dtype)
    assert error < 8, where


def chebyshev_v(n, x):
    return mp.chebyu(n, x) - mp.chebyu(n - 1, x) if n else mp.mpf(1)


POLYNOMIALS = {
    "chebyshev_polynomial_t": mp.chebyt,
    "chebyshev_polynomial_u": mp.chebyu,
    "chebyshev_polynomial_v": chebyshev_v,
    "chebyshev_polynomial_w": lambda n, x: (-1) ** n * chebyshev_v(n, -x),
    "hermite_polynomial_h": mp.hermite,
    "hermite_polynomial_he": lambda n, x: mp.hermite(n, x / mp.sqrt(2)) / mp.sqrt(2) ** n,
    "laguerre_polynomial_l": lambda n, x: mp.laguerre(n, 0, x),
    "legendre_polynomial_p": mp.legendre,
}
POLYNOMIALS |= {
    f"shifted_{name}": lambda n, x, plain=plain: plain(n, 2 * x - 1)
    for name, plain in POLYNOMIALS.items()
    if "chebyshev" in name
}


@pytest.mark.parametrize("name", POLYNOMIALS)
def test_polynomials_of_high_degree_are_accurate(name):
    function, degrees = getattr(special, name), [0, 1, 2, 7, 33, 150]
    x = rl.tensor([-2.3, -0.9999, -0.41, 1e-3, 0.37, 0.93, 1.0001, 3.1], dtype=rl.float64)
    values = function(x, rl.tensor(degrees)[:, None])
    with mp.workdps(40):
        exact = [[float(POLYNOMIALS[name](n, mp.mpf(point))) for point in x.tolist()] for n in degrees]
    np.testing.assert_allclose(values.numpy(), exact, rtol=2e-12, atol=1e-13)
    assert all(rl.equal(function(x, n), row) for n, row in zip(degrees, values, strict=True))


@pytest.mark.parametrize("name", POLYNOMIALS)
def test_unusual_degrees_are_read_as_in_pytorch(name):
    ours, theirs, x = getattr(special, name), getattr(torch.special, name), [-1.0, 0.0, 1.0, 2.0]
    for n in (-1, -0.5, 2.7, 5, NAN, True):
        expected = theirs(torch.tensor(x), n).numpy()
        np.testing.assert_allclose(ours(rl.tensor(x), n).numpy(), expected, rtol=1e-6)
        np.testing.assert_allclose(ours(rl.tensor(x), rl.tensor([n])).numpy(), expected, rtol=1e-6)
    np.testing.assert_allclose(ours(0.3, rl.arange(5)).numpy(), theirs(0.3, torch.arange(5)).numpy(), rtol=1e-5)
    assert ours(rl.tensor([NAN, INF]), 0).tolist() == [1, 1]
    assert ours(rl.tensor([INF]), 1).abs().item() == INF


def test_huge_degrees_take_no_time():
    assert special.chebyshev_polynomial_t(rl.tensor([-1.0, 0.0, 1.0, -2.0]), 2**40 + 1).tolist() == [-1, 0, 1, -INF]
    assert special.hermite_polynomial_h(rl.ones(1), 10**15).isnan().all()
    with pytest.raises(RuntimeError, match="degree can be at most"):
        special.legendre_polynomial_p(rl.ones(1), 10**15)


# Where PyTorch gives NaN at an infinity, these are the limits at -inf and inf.
LIMITS = {
    **dict.fromkeys(("i0", "modified_bessel_i0"), (INF, INF)),
    **dict.fromkeys(("i1", "modified_bessel_i1"), (-INF, INF)),
    **dict.fromkeys(("bessel_j0", "bessel_j1", "airy_ai"), (0, 0)),
    **dict.fromkeys(("bessel_y0", "bessel_y1"), (NAN, 0)),
}


@DTYPES
@pytest.mark.parametrize("name", UNARY)
def test_special_values(name, dtype):
    x = np.array([-INF, INF, NAN, -1, -0.0, 0, 0.5, 1], dtype)
    expected = getattr(torch.special, name)(torch.tensor(x)).numpy()
    expected[:2] = LIMITS.get(name, expected[:2])
    np.testing.assert_allclose(getattr(special, name)(rl.tensor(x)).numpy(), expected, rtol=1e-5)


@pytest.mark.parametrize("name", ["gammainc", "gammaincc", "zeta"])
def test_special_values_of_two_operands(name):
    values = np.array([-INF, -1.5, -1, 0, 0.5, 1, 2, 2.5, 3, INF])
    a, x = np.meshgrid(values, values, indexing="ij")
    expected = getattr(torch.special, name)(torch.tensor(a), torch.tensor(x)).numpy()
    if name == "zeta":  # PyTorch lacks these limits
        expected[6:, -1] = expected[-1, 6:] = 0
    function = getattr(special, name)
    np.testing.assert_allclose(function(rl.tensor(a), rl.tensor(x)).numpy(), expected, rtol=1e-12)
    others = rl.tensor([0.5, 2.0, 3.0])
    assert function(rl.tensor(NAN), others).isnan().all() and function(others, rl.tensor(NAN)).isnan().all()


WITH_GRADIENTS = {
    **dict.fromkeys(("i0", "i0e", "i1", "i1e", "erfcx", "log_ndtr"), ((), [-9.5, -3, -0.2, 0.01, 1, 7.9, 8.1, 20])),
    "ndtri": ((), [1e-12, 0.05, 0.3, 0.5, 0.8, 0.999]),
    **dict.fromkeys(("gammainc", "gammaincc"), (([[0.3], [1], [4.5], [25]],), [0.1, 1, 3, 22])),
    "zeta": (([[2], [3], [6]],), [-1.3, 0.2, 1, 30]),
}


def with_gradients(library, function, first, points):
    x = library.tensor(points, dtype=library.float64, requires_grad=True)
    value = function(*(library.tensor(own, dtype=library.float64) for own in first), x)
    (slope,) = library.autograd.grad(value.sum(), x, create_graph=True)
    return [own.detach().numpy() for own in (value, slope, *library.autograd.grad(slope.sum(), x))]


@pytest.mark.parametrize("name", WITH_GRADIENTS)
def test_two_orders_of_gradients(name):
    first, points = WITH_GRADIENTS[name]
    expected = with_gradients(torch, getattr(torch.special, name), first, points)
    function = getattr(special, name)
    # A trace differentiates the steps. Its example lies in one piece of the domain.
    traced = rl.jit.trace(function, (*(rl.tensor(own).double() for own in first), rl.full([len(points)], 0.5).double()))
    for ours, tolerance in ((function, 1e-8), (traced, 1e-7)):  # PyTorch's gammainc has about nine digits
        for actual, wanted in zip(with_gradients(rl, ours, first, points), expected, strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=tolerance, atol=1e-13)


def test_gradients_at_zero():
    for name in ("i0", "i0e", "i1", "i1e", "erfcx", "log_ndtr"):
        ours, theirs = (with_gradients(own, getattr(own.special, name), (), [0.0]) for own in (rl, torch))
        np.testing.assert_allclose(ours, theirs, rtol=1e-14)


@pytest.mark.parametrize("name", ["gammainc", "gammaincc", "zeta"])
def test_a_missing_derivative_raises(name):
    with pytest.raises(NotImplementedError, match=r"no derivative for .* first argument"):
        getattr(special, name)(rl.tensor(2.0, requires_grad=True), rl.ones(2)).sum().backward()


def operands_of(name, x):
    return (x,) if name in UNARY else (30 - x.abs(), x.abs() * 3) if name in WITH_GRADIENTS else (x, 20 - x)


@pytest.mark.parametrize("name", [*UNARY, "gammainc", "gammaincc", "zeta", *POLYNOMIALS])
def test_traces_blocks_and_single_elements_give_the_same_bits(name, monkeypatch):
    function = getattr(special, name)
    operands = operands_of(name, rl.linspace(-3.7, 3.9, 60, dtype=rl.float64).sinh().view(6, 10).T)
    expected = function(*operands)
    assert expected.stride() == (1, 10)
    assert function(*(own.to("meta") for own in operands)).stride() == (1, 10)
    with warnings.catch_warnings(action="error"):
        traced = rl.jit.trace(function, operands_of(name, rl.full((2, 3), 0.5, dtype=rl.float64)))
    np.testing.assert_array_equal(traced(*operands).numpy(), expected.numpy())
    np.testing.assert_array_equal(function(*(own[3, 4] for own in operands)).numpy(), expected[3, 4].numpy())
    monkeypatch.setitem(rl._ops._derivatives._BLOCKS, "cpu", 7 * 32)
    np.testing.assert_array_equal(function(*operands).numpy(), expected.numpy())


def test_a_traced_recurrence_refuses_a_degree_that_it_lacks_the_steps_for():
    traced = rl.jit.trace(special.legendre_polynomial_p, (rl.rand(3), rl.arange(3)))
    assert traced(rl.ones(2), rl.tensor([3, 64])).tolist() == [1, 1]
    with pytest.raises(RuntimeError, match="holds only if"):
        traced(rl.ones(2), rl.tensor([3, 65]))


@pytest.mark.parametrize("name", [*UNARY, "gammainc", "zeta", *POLYNOMIALS])
def test_complex_numbers_are_refused(name):
    with pytest.raises(NotImplementedError, match="complex64"):
        getattr(special, name)(*[rl.ones(2, dtype=rl.complex64)] * (1 if name in UNARY else 2))
