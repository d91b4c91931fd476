"""`assert_close` accepts and rejects what PyTorch's does."""

import itertools

import numpy as np
import pytest

import rushlight as rl
from tests.parity.optim_helpers import assert_agree

NAN, INF = float("nan"), float("inf")


def verdict(library, actual, expected, **options):
    try:
        library.testing.assert_close(actual, expected, **options)
    except (AssertionError, TypeError, ValueError) as error:
        return type(error).__name__
    return "close"


def operands(library):
    t = library.tensor
    square = t([[1.0, 2.0], [2.0, 0.0]])
    tensors = [square, square.t(), square.double(), square.long(), square + 1e-3, square.to_sparse(), square[0]]
    tensors += [library.nn.Parameter(square), t(1.0), t([NAN, 1]), t([INF, 1]), t([-INF, 1]), t([True]), t([])]
    others = [1, 1.0, 1 + 1e-9, 1.001, NAN, None, "text", np.float32(1), np.ones(2), np.ones(2, np.float32)]
    return [*tensors, *others, [square, 1], (square, 1.0), [square], {"a": square}, {"a": square + 1}, {"b": square}]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"equal_nan": True, "check_dtype": False},
        {"rtol": 0, "atol": 0.01, "check_layout": False},
        {"rtol": 0.01, "atol": 0, "check_stride": True},
        {"allow_subclasses": False},
    ],
    ids=str,
)
def test_every_pair_of_operands(options):
    def run(library):
        pairs = itertools.product(enumerate(operands(library)), repeat=2)
        return {(i, j): verdict(library, a, b, **options) for (i, a), (j, b) in pairs}

    assert_agree(run)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "int64"])
def test_default_tolerances(dtype):
    def run(library):
        cases = itertools.product([0.0, 1.0, 300.0], 1.9 ** np.arange(-30.0, 4.0))
        pairs = [
            library.tensor([base + gap, base], dtype=library.float64).to(getattr(library, dtype)) for base, gap in cases
        ]
        return (
            [verdict(library, *pair) for pair in pairs],
            verdict(library, 1, 1, rtol=0.1),
            verdict(library, True, False),
        )

    assert_agree(run)


def test_integers_too_large_for_a_float_still_differ():
    assert verdict(rl, rl.tensor([2**60]), rl.tensor([2**60 + 1])) == "AssertionError"


def test_the_message_says_where_and_by_how_much():
    actual, expected = {"w": [rl.tensor([1.0, 2.5, 3.0])]}, {"w": [rl.tensor([1.0, 2.0, 3.0])]}
    with pytest.raises(AssertionError, match=r"(?s)\['w'\]\[0\]: 1 of 3 .*absolute difference: 0.5 .* at \(1,\)"):
        rl.testing.assert_close(actual, expected)
    with pytest.raises(AssertionError, match=r"^layer 3: The values"):
        rl.testing.assert_close(actual, expected, msg=lambda text: f"layer 3: {text}")
    with pytest.raises(AssertionError, match=r"^mine$"):
        rl.testing.assert_close(1, 2, msg="mine")
