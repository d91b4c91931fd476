"""Comparing NumPy arrays."""

import numpy as np


def assert_strictly_close(actual, expected, rtol=1e-7, atol=0, err_msg=""):
    """`assert_allclose` with `strict=True`, which NumPy 1.26 lacks: the shapes and dtypes must be equal too."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), (
        f"{actual.dtype}{list(actual.shape)} is not {expected.dtype}{list(expected.shape)}. {err_msg}"
    )
    if not np.array_equal(actual, expected):  # which is common, and much quicker to tell
        np.testing.assert_allclose(actual, expected, rtol, atol, err_msg=err_msg)
