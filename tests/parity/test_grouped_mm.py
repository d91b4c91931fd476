"""`grouped_mm` in each of its four forms."""

import numpy
import pytest

import rushlight as rl
from rushlight.nn import functional as F

torch = pytest.importorskip("torch")

FORMS = [((12, 8), (3, 8, 4)), ((3, 4, 8), (8, 12)), ((4, 12), (12, 8)), ((3, 4, 8), (3, 8, 4))]


@pytest.mark.parametrize("shapes", FORMS)
def test_results_and_gradients(shapes):
    arrays = [numpy.random.default_rng(0).standard_normal(shape, numpy.float32) for shape in shapes]
    found, needs_offs = [], min(map(len, shapes)) == 2
    for library in (torch, rl):
        a, b = (library.tensor(array, requires_grad=True) for array in arrays)
        offs = library.tensor([4, 4, 12], dtype=library.int32) if needs_offs else None
        result = library.nn.functional.grouped_mm(a, b, offs=offs)
        result.square().sum().backward()
        found.append([own.detach().numpy() for own in (result, a.grad, b.grad)])
    for theirs, ours in zip(*found, strict=True):
        numpy.testing.assert_allclose(ours, theirs, 1e-4, 1e-4)
    # With a transposed operand, and a rest that belongs to no group.
    a, b = a.double(), b.double().mT.contiguous().mT
    offs = rl.tensor([1, 1, 7]) if needs_offs else None
    assert rl.autograd.gradcheck(lambda a, b: rl._grouped_mm(a, b, offs), [a, b])
    assert rl.autograd.gradgradcheck(lambda a, b: rl._grouped_mm(a, b, offs), [a, b])


def test_the_rest_is_zero_and_bad_offsets_are_refused():
    a, b = rl.ones(3, 2), rl.ones(2, 2, 1)
    assert F.grouped_mm(a, b, offs=rl.tensor([1, 2])).tolist() == [[2], [2], [0]]
    for offs in ([2, 1], [1, 4], [-1, 2], [1], [1.0, 2.0]):
        with pytest.raises(RuntimeError, match="grouped_mm: offs"):
            F.grouped_mm(a, b, offs=rl.tensor(offs))
    with pytest.raises(RuntimeError, match="offs must be given"):
        F.grouped_mm(a, b)
