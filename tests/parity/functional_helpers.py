"""Runs one call of `nn.functional` in both libraries, and compares values and derivatives."""

import numpy as np
import pytest

import rushlight

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

LIBRARIES = (rushlight, torch)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def uniform(*shape):
    return np.random.default_rng(shape).uniform(0.05, 0.95, size=shape)


def tensors(library, arrays, requires_grad=False):
    made = [library.tensor(np.array(array)) for array in arrays]
    return [tensor.requires_grad_(requires_grad and tensor.is_floating_point()) for tensor in made]


def _weighted_sum(library, values):
    return sum((value * library.tensor(uniform(*value.shape)).to(value.dtype)).sum() for value in values)


def derivatives(library, call, arrays, order):
    """The call's results, then the gradients of a weighted sum of them, and so on `order` times."""
    inputs = tensors(library, arrays, order > 0)
    leaves = [tensor for tensor in inputs if tensor.requires_grad]
    result = call(library.nn.functional, *inputs)
    latest = [value for value in (result if isinstance(result, tuple) else (result,)) if value is not None]
    found = list(latest)
    for remaining in reversed(range(order)):
        tracked = [value for value in latest if value.requires_grad]
        grads = [None] * len(leaves)
        if tracked:
            total = _weighted_sum(library, tracked)
            grads = library.autograd.grad(total, leaves, create_graph=remaining > 0, allow_unused=True)
        latest = [library.zeros_like(leaf) if grad is None else grad for leaf, grad in zip(leaves, grads, strict=True)]
        found += latest
    return [(value.to_dense() if value.is_sparse else value).detach().cpu().clone().numpy() for value in found]


def assert_same(call, *arrays, order=1, tolerance=1e-9):
    """`call(F, *tensors)` agrees between the libraries, with its derivatives up to `order`."""
    ours, theirs = (derivatives(library, call, arrays, order) for library in LIBRARIES)
    for index, (actual, expected) in enumerate(zip(ours, theirs, strict=True)):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, err_msg=f"result {index}")


def assert_same_error(name, *args, **kwargs):
    """Both raise one exception type; ours names the function and changes no argument. Arrays stand for tensors."""
    errors = []
    for library in LIBRARIES:

        def carried(value, library=library):
            return library.tensor(value) if isinstance(value, np.ndarray) else value

        given = [carried(value) for value in args]
        with pytest.raises(Exception) as caught:
            getattr(library.nn.functional, name)(*given, **{key: carried(value) for key, value in kwargs.items()})
        errors.append(caught.value)
        for before, after in zip(args, given, strict=True):
            if library is rushlight and isinstance(before, np.ndarray):
                np.testing.assert_array_equal(after.cpu().numpy(), before)
    assert type(errors[0]) is type(errors[1]), errors
    assert name in str(errors[0]), errors[0]
