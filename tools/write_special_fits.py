"""Write python/rushlight/_ops/_special/fits.py, the polynomials behind the special functions. It needs mpmath.

Each smooth factor is interpolated at Chebyshev points with 60 digits. For each precision, the series is cut where the
rest is negligible, and rewritten in powers of the distance from a centre.
"""

import subprocess
import sys
import textwrap
from pathlib import Path

import mpmath as mp
from mpmath import airyai, airybi, besseli, besselj, besselk, bessely, exp, log, mpf, pi, sqrt

mp.mp.dps = 60
TARGET = Path(__file__).parents[1] / "python" / "rushlight" / "_ops" / "_special" / "fits.py"
POINTS = 48
# For float32 and float64: under half of a unit in the last place.
TOLERANCES = (mpf(2) ** -25, mpf(2) ** -54)
# These two agree with `gamma.py`.
LEAST_UNIFORM_SHAPE, UNIFORM_TERMS = 20, 11
BERNOULLI_TERMS = 11


def chebyshev_series(values):
    waves = [mp.cos(pi * step / (2 * POINTS)) for step in range(4 * POINTS)]
    sums = [
        mp.fdot((value, waves[k * (2 * j + 1) % len(waves)]) for j, value in enumerate(values)) for k in range(POINTS)
    ]
    return [total * (2 if k else 1) / POINTS for k, total in enumerate(sums)]


def in_powers(series, slope, offset):
    """The coefficients in `d` of a Chebyshev series in `slope * d + offset`, the constant first."""
    before, now, total = [offset, slope], [mpf(1)], [mpf(0)] * len(series)
    for weight in series:
        for power, value in enumerate(now[: len(total)]):
            total[power] += weight * value
        rows = zip([0, *now], [*now, 0], [*before, 0, 0], strict=False)
        before, now = now, [2 * (slope * lower + offset * same) - old for lower, same, old in rows]
    return total


def fit(function, low, high, center=None, scale=None):
    """The source of a `Fit`. Errors count against `scale`, which by default is the function's least size."""
    middle, radius = (mpf(low) + high) / 2, (mpf(high) - low) / 2
    center = float(middle if center is None else center)
    values = [function(middle + radius * mp.cos(pi * (2 * j + 1) / (2 * POINTS))) for j in range(POINTS)]
    series, scale = chebyshev_series(values), scale or min(map(abs, values))
    forms = []
    for tolerance in TOLERANCES:
        length = next(n for n in range(2, POINTS - 4) if mp.fsum(series[n:], absolute=True) < tolerance * scale)
        forms.append(in_powers(series[:length], 1 / radius, (center - middle) / radius))
    single, double = (" ".join(map(text, form)) for text, form in zip((short, full), forms, strict=True))
    return f"Fit(\n{center!r},\n{wrapped(single)},\n{wrapped(double)},\n)"


def short(value):
    return f"{float(value):.9g}"


def full(value):
    return repr(float(value))


def wrapped(numbers):
    return '"""' + "\n        ".join(textwrap.wrap(numbers, 104, break_on_hyphens=False)) + '"""'


def hankel(order, x):
    """`P` and `Q` of `J + iY = sqrt(2 / (pi x)) (P + iQ) exp(i (x - (2 order + 1) pi / 4))`."""
    value = mp.mpc(besselj(order, x), bessely(order, x))
    return value * sqrt(pi * x / 2) * mp.expj((2 * order + 1) * pi / 4 - x)


def airy_waves(z):
    """`P` and `Q` of `Ai(-x) - i Bi(-x) = (P + iQ) exp(i (z - pi / 4)) / sqrt(pi sqrt(x))`, for `z = 2/3 x^1.5`."""
    x = mp.cbrt(1.5 * z) ** 2
    return mp.mpc(airyai(-x), -airybi(-x)) * sqrt(pi * sqrt(x)) * mp.expj(pi / 4 - z)


def airy_decay(u):
    x = 1 / u**2
    return airyai(x) * exp(2 * x * sqrt(x) / 3) * mp.root(x, 4)


def scaled_erfc(x):
    return exp(x * x) * mp.erfc(x)


def normal_tail_ratio(logarithm):
    """`-ndtri(p) / r`, where `r = sqrt(-2 log(p))` has that logarithm."""
    r = exp(logarithm)
    return mp.findroot(lambda x: log(mp.ncdf(-x)) + r * r / 2, r - log(2.5 * r) / r) / r


def stirling_rest(a):
    return mp.loggamma(a + 1) - (a * log(a) - a + log(2 * pi * a) / 2)


def uniform_terms(length=90):
    """The Taylor series of Temme's `c_k(eta)`, where `eta² / 2 = mu - log(1 + mu)`."""
    mu = [mpf(0), mpf(1)]
    for n in range(2, length + 2):  # from mu mu' = eta (1 + mu)
        mu.append(mu[n - 1] / (n + 1) - mp.fsum(mu[j] * mu[n + 1 - j] for j in range(2, n)) / 2)
    inverse = [mpf(1)]  # eta / mu
    for n in range(1, length + 1):
        inverse.append(-mp.fsum(mu[j + 1] * inverse[n - j] for j in range(1, n + 1)))
    first = term = inverse[1:]
    for _ in range(UNIFORM_TERMS):
        yield term
        # The next is c' / eta plus the multiple of 1 / mu that cancels the pole.
        term = [(n + 2) * term[n + 2] - term[1] * first[n] for n in range(len(term) - 2)]


def of_root(function):
    return lambda square: function(sqrt(square))


def of_inverse_root(function):
    return lambda square: function(1 / sqrt(square))


def bessel_fits(n):
    """For the order `n`, 0 or 1. Near 0, the fits lack the factor `x^n` and the singular terms."""

    def y_rest(x):
        return (bessely(n, x) - 2 / pi * (log(x) * besselj(n, x) - n / x)) / x**n

    def k_rest(x):
        return (besselk(n, x) + (-1) ** n * log(x) * besseli(n, x) - n / x) / x**n

    regular_i, far = of_root(lambda x: besseli(n, x) / x**n), mpf(1) / 36
    yield f"I{n}_NEAR", fit(regular_i, 0, 64, 0)
    yield f"I{n}_FAR", fit(lambda u: besseli(n, 1 / u) * exp(-1 / u) / sqrt(u), 0, 0.125)
    yield f"I{n}_BELOW_ONE", fit(regular_i, 0, 1, 0)
    yield f"K{n}_NEAR", fit(of_root(k_rest), 0, 1, 0)
    yield f"K{n}_FAR", fit(lambda u: besselk(n, u**-2) * exp(u**-2) / u, 0, 1)
    yield f"J{n}_NEAR", fit(of_root(lambda x: (besselj(n, x) / x**n - mpf(2) ** -n) / x**2), 0, 36, scale=0.003)
    yield f"Y{n}_NEAR", fit(of_root(y_rest), 0, 36, scale=0.05)
    yield f"P{n}", fit(of_inverse_root(lambda x: hankel(n, x).real), 0, far)
    yield f"Q{n}", fit(of_inverse_root(lambda x: hankel(n, x).imag * x), 0, far, scale=6)


def fits():
    for order in (0, 1):
        yield from bessel_fits(order)
    yield "AIRY_LEFT", fit(airyai, -4, 0, scale=0.3)
    yield "AIRY_RIGHT", fit(airyai, 0, 1.5)
    yield "AIRY_DECAY", fit(airy_decay, 0, 0.82)
    yield "AIRY_P", fit(of_inverse_root(lambda z: airy_waves(z).real), 0, mpf(9) / 256)
    yield "AIRY_Q", fit(of_inverse_root(lambda z: airy_waves(z).imag * z), 0, mpf(9) / 256, scale=5)
    yield "ERFCX", fit(lambda t: (scaled_erfc(x := 4 * t / (1 - t)) * (x + 0.5) - 0.5) / t, 0, 1, scale=0.5)
    yield "NDTRI_MIDDLE", fit(of_root(lambda q: sqrt(2) * mp.erfinv(2 * q) / q), 0, 0.16)
    yield "NDTRI_TAIL", fit(normal_tail_ratio, 0.76, 3.66)
    yield "LGAMMA_OF_ONE_PLUS", fit(lambda a: mp.loggamma(1 + a) / a, 0, 1, scale=0.4)
    yield "STIRLING_REST", fit(of_inverse_root(lambda a: stirling_rest(a) * a), 0, mpf(1) / 16, scale=4)
    yield "ATANH_REST", fit(of_root(lambda s: (mp.atanh(s) - s) / s**3), 0, 0.3, 0)


def main():
    lines = [
        '"""Polynomial fits, each with its constant term first. tools/write_special_fits.py writes this file."""',
        "\nfrom .evaluation import Fit\n",
        *(f"{name} = {source}" for name, source in fits()),
    ]
    uniform = (
        fit(lambda eta, term=term: mp.polyval(term[::-1], eta), -1.01, 1.01, 0, 0.25 * LEAST_UNIFORM_SHAPE**k)
        for k, term in enumerate(uniform_terms())
    )
    lines.append(f"UNIFORM = [{','.join(uniform)},]")
    numbers = (full(mp.bernoulli(2 * k) / mp.factorial(2 * k)) for k in range(1, BERNOULLI_TERMS + 1))
    lines.append(f"# B(2k) / (2k)!, from k = 1.\nBERNOULLI = [{','.join(numbers)},]")
    TARGET.write_text("\n".join(lines) + "\n")
    subprocess.run([sys.executable, "-m", "ruff", "format", "-q", TARGET], check=True)


if __name__ == "__main__":
    main()
