"""`nextafter`, bit for bit."""

import math

import pytest

import rushlight as rl

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_values_and_gradients_agree(dtype):
    def results(library):
        info = library.finfo(getattr(library, dtype))
        sizes = [0.0, info.tiny * info.eps, info.tiny, 1.0, 1.5, info.max, math.inf, math.nan]
        values = library.tensor(sizes + [-size for size in sizes], dtype=library.float64).to(getattr(library, dtype))
        x, other = values[:, None].clone().requires_grad_(), values.clone().requires_grad_()
        y = library.nextafter(x, other)
        y.sum().backward()
        return [repr(own.tolist()) for own in (y, x.grad, other.grad, values.clone().nextafter_(values.flip(0)))]

    assert results(rl) == results(torch)
