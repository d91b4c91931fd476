"""Masked reductions, and the softmax derivatives that masked softmaxes call."""

import numpy
import pytest

import rushlight as rl
from arrays import assert_strictly_close

torch = pytest.importorskip("torch")


@pytest.mark.parametrize(
    "source",
    [
        *(f"L.masked.{name}(x, {rest})" for name in ("sum", "mean", "var", "std") for rest in ("1", "mask=mask")),
        "L.masked.mean(x, (1, 2), keepdim=True, mask=mask)",
        "L.masked.var(x, (1, 2), False, keepdim=True, mask=mask)",
        "L.masked.var(x, -1, correction=0.5, mask=mask)",
        "L._softmax_backward_data(x.sin(), x.softmax(1), 1, x.dtype)",
        "L._log_softmax_backward_data(x.sin(), x.log_softmax(-1), -1, x.dtype)",
    ],
)
def test_results_and_gradients(source):
    values, found = numpy.random.default_rng(0).standard_normal((2, 3, 4)), []
    for library in (torch, rl):
        x, mask = library.tensor(values, requires_grad=True), library.tensor([[[1, 0, 1, 1]], [[0, 1, 1, 0]]]).bool()
        result = eval(source, {"L": library, "x": x, "mask": mask})
        result.square().sum().backward()
        found.append([result.detach().numpy(), x.grad.numpy()])
    for theirs, ours in zip(*found, strict=True):
        assert_strictly_close(ours, theirs, 1e-9, 1e-12)
