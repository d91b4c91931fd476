"""Rarely used operations and names beside PyTorch, in what its operator samples leave out."""

import math

import numpy as np
import pytest

import rushlight as rl
from arrays import assert_strictly_close

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated")

# In these, `t` is the library, `x` is a 2 by 3 matrix and `v` a vector of 10.
CALLS = """
    t.frexp(t.tensor([0.0, -0.0, math.inf, math.nan, 1e-45, -8, 3.4e38]))
    t.frexp(t.tensor(np.nextafter(2.0 ** np.arange(-1074, 1024), [[0], [math.inf]])))
    t.frexp(t.tensor(2.0 ** np.arange(-1074, 1024))), t.frexp(t.tensor([6e-8, 65504, 0.1]).half()).mantissa
    t.range(1, 4), t.range(0, 1, 0.25), t.range(0, 0.3, 0.1).shape, t.range(4, 1, -1), t.range(1, 1)
    t.range(0.5, 4, 1.5, dtype=t.long), t.range(1, 4, out=t.empty(0, dtype=t.long))
    t.histogram(t.tensor([1.0, 2, 1, math.nan, 3, math.inf]), 3, range=(0, 3)), v.histogram(v[::3]).hist
    t.histogram(t.ones(2), 2), t.histogram(t.ones(0), 2), t.histogram(t.ones(1), 2, range=(1, 1))
    t.histogram(v, 3, out=(t.empty(0), t.empty(0))), t.histogram(v).hist.shape
    t.histogramdd(x, 2, range=[0, 3, 1, 4, 2, 5], weight=v[1:3], density=True)
    t.nonzero_static(x, size=7, fill_value=9), t.nonzero_static(x[:0], size=2), x.T.nonzero_static(size=3)
    t.gradient(x.long(), dim=1), t.gradient(v[0]), t.gradient(v**2, spacing=0.5, edge_order=2)
    t.gradient(x.long() ** 2, spacing=[t.tensor([1.0, 2, 6]).double()], dim=1)[0].float()
    t.as_strided_scatter(v[2:8], -v[1:3], (2,), (2,)), t.as_strided_scatter(v[2:8], -v[1:3], (2,), (2,), 1)
    t.as_strided_scatter(x.T, -v[1:3], (2,), (1,)), x[:, ::2].as_strided_scatter(-v[1:3], (2,), (1,), 1)
    t.as_strided_scatter(v[1:2].expand(3), v[5:6], (1,), (1,), 1)
    t.empty_permuted((2, 3, 0, 4), (3, 0, 2, 1)).stride(), t.empty_permuted((2, 3, 4), (2, 0, 1)).stride()
    t.t_copy(x).stride(), x.T.narrow_copy(0, 0, 3).stride(), t.view_copy(x.T, (6,)), t.view_copy(x, t.int32)
    t.slice_copy(x, 1, 1), t.select_copy(x, 1, -1), t.detach_copy(x), t.split_copy(v, 4), t.view_copy(x, dtype=t.int16)
    t.view_as_real_copy(t.view_as_complex_copy(v.view(5, 2))), t.t_copy(x, out=t.empty(0))
    t.unsafe_split_with_sizes(v, [3, 7]), x.unsafe_chunk(2, 1), x.unsafe_split(1)[0].data_ptr() == x.data_ptr()
    [x.is_set_to(other) for other in (x, x.view(2, 3), x.T, x[:1], x.clone())], v[:2].is_set_to(v[2:4])
    t.empty(0).is_set_to(t.empty(0))
    x.T.dim_order(), x[:1].expand(4, 3).dim_order(), x.T[None].expand(4, 3, 2).dim_order(), v[0].dim_order()
    [t.empty(s, memory_format=t.channels_last).dim_order() for s in ((2, 3, 1, 1), (2, 1, 4, 4), (2, 3, 4, 5))]
    t.empty(2, 1, 3, 1).dim_order(), t.empty(2, 1, 3).dim_order(ambiguity_check=[t.contiguous_format])
    x.dim_order(ambiguity_check=True), x.resize(3, 2), x.resize_as(x.T), x.T.resize(6)
    x.clone().map_(v[:3], lambda a, b: a * b), x.map2_(x, v[1], lambda a, b, c: a + b - c)
    t.addmv_(v[:2], x, v[3:6], beta=2, alpha=3), v, (x - 2).hardshrink(1), (x - 2).prelu(v[:3])
    t.sym_int(-2.7), t.sym_float(2), t.sym_not(0), t.sym_ite(True, 1, 2), t.sym_sum([1, 2]), t.sym_sum(1, 2)
    t.typename(x), t.typename(1), t.get_device_module("cpu") is t.cpu
    t.grid_sampler(x[None, None], v.view(1, 1, 5, 2) / 8 - 0.5, 0, 1, True)
    t.i0_(x), x, v[1:4].igamma_(v[7:]), v[4:7].igammac_(v[7:]), t.special.zeta(2, v), t.special.zeta(v, 2)
"""
REFUSED = """
    t.frexp(x.long())
    t.range(4, 1)
    t.range(0, 1, 0)
    t.range(0, math.inf)
    t.histogram(v / 0, 3)
    t.histogram(v, 0)
    t.histogram(v, 2, range=(1, 0))
    t.histogram(v.long(), 2)
    t.histogram(v, v, range=(0, 1))
    t.histogram(v, v[:1])
    t.histogram(v, v[2])
    t.histogram(v, v.double())
    t.histogram(v, 2, weight=x)
    t.histogramdd(x, [2, 2])
    t.histogramdd(v, [2])
    t.nonzero_static(x, size=-1)
    t.gradient(x.byte())
    t.gradient(x, edge_order=2)
    t.gradient(x, edge_order=3)
    t.gradient(x, spacing=[1.0])
    t.gradient(x, spacing=[x], dim=1)
    t.gradient(x, dim=(0, 0))
    t.as_strided_scatter(v, x, (2,), (1,))
    t.as_strided_scatter(v, v, (10,), (2,))
    t.empty_permuted((2, 3), (-1, 0))
    t.empty_permuted((2, 3), (0, 0))
    t.empty_permuted((2, -3), (0, 1))
    t.empty(2, 1, 3, 1).dim_order(ambiguity_check=True)
    t.empty(2, 1, 3, 4).dim_order(ambiguity_check=[t.contiguous_format])
    x.resize(4)
    x.map_(x.long(), max)
    x.map_(v, max)
    t.grid_sampler_2d(x[None, None, None], t.zeros(1, 1, 1, 1, 3), 0, 0, True)
    t.igamma(v.long(), v.long())
    t.igamma(v, 2.0)
    t.special.zeta(2, 3)
"""


def run(source, library):
    tensors = {"x": library.arange(6.0).view(2, 3), "v": library.arange(10.0)}
    return eval(source, {"t": library, "math": math, "np": np, **tensors})


def flat(value):
    return [leaf for item in value for leaf in flat(item)] if isinstance(value, tuple | list) else [value]


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


@pytest.mark.parametrize("source", lines(CALLS))
def test_results(source):
    for ours, theirs in zip(flat(run(source, rl)), flat(run(source, torch)), strict=True):
        if isinstance(theirs, torch.Tensor):
            tolerance = 0 if "frexp" in source else 2e-6
            assert_strictly_close(ours.numpy(), theirs.numpy(), tolerance)
        else:
            assert (type(ours), ours) == (type(theirs), theirs)


@pytest.mark.parametrize("source", lines(REFUSED))
def test_bad_input(source):
    with pytest.raises((RuntimeError, TypeError)) as theirs:
        run(source, torch)
    with pytest.raises(theirs.type):
        run(source, rl)


def test_unsafe_parts_can_be_changed_in_place_one_by_one():
    gradients = []
    for library in (rl, torch):
        x = library.arange(4.0).requires_grad_()
        first, second = (x * 0.5).unsafe_chunk(2)
        (first.sigmoid_() * second.tanh_()).sum().backward()
        gradients.append(x.grad.numpy())
    np.testing.assert_allclose(*gradients, rtol=1e-5)


def test_from_file(tmp_path):
    path = str(tmp_path / "numbers")
    rl.from_file(path, shared=True, size=4, dtype=rl.int16).copy_(rl.arange(4))
    assert rl.from_file(path, size=3, dtype=rl.int16).add_(1).tolist() == [1, 2, 3]
    assert torch.from_file(path, size=4, dtype=torch.int16).tolist() == [0, 1, 2, 3]
    assert rl.from_file(path).shape == (0,)
    with pytest.raises(RuntimeError, match="has 8 bytes"):
        rl.from_file(path, size=3)
    with open(path, "rb") as file, pytest.raises(TypeError, match="not int"):
        rl.from_file(file.fileno())
    with pytest.raises(RuntimeError, match="CPU"):
        rl.from_file(path, size=1, device="meta")


def test_cond_runs_one_branch():
    x = rl.tensor([3.0], requires_grad=True)
    rl.cond(x > 0, rl.square, pytest.fail, (x,)).backward()
    assert x.grad.item() == 6 and rl.cond(False, pytest.fail, lambda: 2) == 2
    with pytest.raises(RuntimeError, match="one element"):
        rl.cond(rl.ones(2), abs, abs, (x,))


def test_a_count_passes_the_last_whole_number_of_float16():
    assert rl.histogram(rl.ones(4096, dtype=rl.float16), 1).hist.item() == 4096


def test_as_strided_scatter_gives_no_gradient_to_what_it_overwrites():
    # PyTorch's gradient for the input is the complement of this one, and fails its own gradcheck.
    x, src = rl.zeros(2, 3, requires_grad=True), rl.zeros(2, requires_grad=True)
    rl.as_strided_scatter(x, src, (2,), (2,), 1).backward(rl.arange(1.0, 7).view(2, 3))
    assert (x.grad.tolist(), src.grad.tolist()) == ([[1, 0, 3], [0, 5, 6]], [2, 4])


def test_strided_and_complex_copies_are_traced_with_free_sizes():
    def function(x):
        pairs = rl.view_as_real_copy(rl.view_as_complex_copy(rl.stack([x, -x], -1)))
        return rl.as_strided_copy(x, x.shape[1:], (2,)), rl.as_strided_scatter(x, -x[0], x.shape[1:], (2,), 1), pairs

    x = rl.arange(20.0).view(4, 5)
    assert all(map(rl.equal, rl.jit.trace(function, rl.ones(3, 2))(x), function(x)))
