"""Orthogonal weights and fused batch norms."""

import numpy
import pytest

import rushlight as rl
from rushlight import nn
from rushlight.testing import assert_close

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("shape", [(4, 4), (5, 3), (2, 3, 5)])
@pytest.mark.parametrize("kind", [None, "matrix_exp", "cayley", "householder"])
@pytest.mark.parametrize("trivialized", [True, False])
def test_orthogonal_weights(shape, kind, trivialized):
    start, step, direction = numpy.random.default_rng(0).standard_normal((3, *shape))
    found, state = [], None
    for library in (torch, rl):
        layer = library.nn.Module()
        layer.weight = library.nn.Parameter(library.tensor(start))
        library.nn.utils.parametrizations.orthogonal(layer, "weight", kind, use_trivialization=trivialized)
        first, free = layer.weight.detach().numpy(), layer.parametrizations.weight.original
        # The base's further columns are random.
        state = state or {name: value.numpy().copy() for name, value in layer.state_dict().items()}
        layer.load_state_dict({name: library.tensor(value) for name, value in state.items()})
        free.data += library.tensor(step * (1 - numpy.eye(*shape[-2:])))
        (layer.weight * library.tensor(direction)).sum().backward()
        found.append([first, layer.weight.detach().numpy(), free.grad.numpy()])
    numpy.testing.assert_allclose(found[1], found[0], atol=1e-9)


@pytest.mark.parametrize(
    "source",
    ["Conv2d(4, 6, 3, groups=2)", "Conv2d(4, 6, 1, bias=False)", "ConvTranspose2d(4, 6, 3, groups=2)", "Linear(4, 6)"],
)
@pytest.mark.parametrize("affine", [True, False])
def test_a_fused_layer_does_the_work_of_both(source, affine):
    layer, is_linear = eval(source, vars(nn).copy()), "Linear" in source
    x = rl.randn(8, 4) if is_linear else rl.randn(2, 4, 5, 5)
    both = nn.Sequential(layer, norm := (nn.BatchNorm1d if is_linear else nn.BatchNorm2d)(6, affine=affine))
    for parameter in norm.parameters():
        nn.init.normal_(parameter)
    both(x)
    with pytest.raises(AssertionError, match="evaluation mode"):
        nn.utils.fuse_conv_bn_eval(layer, norm)
    both.eval()
    if is_linear:
        fused = nn.utils.fuse_linear_bn_eval(layer, norm)
    else:
        fused = nn.utils.fuse_conv_bn_eval(layer, norm, transpose="Transpose" in source)
    assert_close(fused(x), both(x))
