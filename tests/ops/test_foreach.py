"""The `_foreach_` operations give in one launch what a loop over the list gives."""

import math

import pytest

import rushlight as rl
from rushlight import _C
from rushlight.testing import assert_close

pytestmark = pytest.mark.any_device

# `a`, `b` and `c` are lists, and `s` is a 0-dim float32 tensor.
CALLS = [
    *("add(a, b)", "add(a, 0.3)", "add(a, b, alpha=-2)", "sub(a, b, alpha=0.3)", "sub(a, [1, 2, 3, 4])"),
    *("add(a, s, alpha=2)", "mul(a, s)", "mul(a, s.cpu())", "mul(a, b)", "div(a, 3)", "div(a, b)"),
    *("pow(a, 2)", "pow(a, [2, 0.5, 3, -1])", "clamp_min(a, 0.5)", "minimum(a, b)", "sqrt(a)", "neg(a)"),
    *("lerp(a, b, 0.25)", "lerp(a, b, 0.75)", "lerp(a, b, c)", "addcmul(a, b, c)", "addcdiv(a, b, c, value=0.5)"),
]


def lists(dtype):
    rl.manual_seed(0)
    layouts = (lambda x: x[:0], lambda x: x[1:4], lambda x: x, lambda x: x[:24].view(2, 3, 4).permute(2, 0, 1))
    return [[layout((rl.rand(4101) + 0.1).to(dtype)) for layout in layouts] for _ in range(3)]


def launched(work):
    """The result of `work`, and the primitives that it ran."""
    watch = _C.Watch()
    try:
        return work(), [event.name for event in watch.take() if event.on_cpu]
    finally:
        watch.stop()


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("dtype", [rl.float32, rl.bfloat16], ids=str)
def test_one_launch_gives_the_results_of_the_loop(call, dtype):
    names = dict(zip("abc", lists(dtype), strict=True), s=rl.tensor(0.3), rl=rl)
    # A list that needs gradients is walked.
    expected = eval(f"rl._foreach_{call}", names | {"a": [x.clone().requires_grad_() for x in names["a"]]})
    results, primitives = launched(lambda: eval(f"rl._foreach_{call}", names))
    assert primitives == ["Foreach"]
    assert_close(results, expected)
    assert results[-1].stride() == names["a"][-1].stride()
    eval(f"rl._foreach_{call}".replace("(", "_(", 1), names)
    assert_close(names["a"], list(results), rtol=0, atol=0)


def test_a_list_may_mix_dtypes_and_a_copy_converts():
    a = [rl.ones(3), rl.ones(2, dtype=rl.float64), rl.ones(2)]
    b = [rl.full_like(x, 2.5, dtype=rl.bfloat16) for x in a]
    rl._foreach_copy_(a, b)
    copies = rl._foreach_clone(a)
    rl._foreach_zero_(a)
    assert [(x.dtype, x.tolist()) for x in copies] == [(x.dtype, [2.5] * len(x)) for x in a]
    assert not any(x.any() for x in a)


def test_tensors_that_share_memory_change_in_order():
    x, y = rl.ones(4), rl.ones(4)
    rl._foreach_mul_([x, x, x[1:3]], 2)
    assert x.tolist() == [4, 8, 8, 4]
    rl._foreach_add_([x, y], [y, x])
    assert (x.tolist(), y.tolist()) == ([5, 9, 9, 5], [6, 10, 10, 6])
    first, second = rl.tensor(2.0), rl.tensor(6.0)
    rl._foreach_div_([first, second], first)
    assert (first.item(), second.item()) == (1, 6)


def test_other_strides_and_kinds_take_the_loop():
    x = rl.arange(4.0).view(2, 2)
    assert rl._foreach_add([x], [x.t()])[0].tolist() == [[0, 3], [3, 6]]
    assert rl._foreach_add([x[:, 0], x], [x[0], x[0]])[1].tolist() == [[0, 2], [2, 4]]
    assert rl._foreach_div([x.long()], 2)[0].tolist() == [[0, 0.5], [1, 1.5]]
    assert rl._foreach_mul([rl.tensor(2.0)], rl.tensor(3.0, dtype=rl.float64))[0].dtype == rl.float64


def test_a_change_in_place_is_known_to_autograd():
    leaf = rl.ones(2, requires_grad=True)
    with pytest.raises(RuntimeError, match="leaf"):
        rl._foreach_mul_([leaf], 2)
    loss = leaf.square().sum()
    with rl.no_grad():
        rl._foreach_mul_([leaf], 2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_trace_records_each_tensors_operation():
    traced = rl.jit.trace(lambda x, y: rl.stack(rl._foreach_norm(rl._foreach_mul([x, y], 2))), (rl.ones(4), rl.ones(1)))
    assert traced(rl.full((4,), 3.0), rl.full((1,), 5.0)).tolist() == [12, 10]


@pytest.mark.parametrize("order", [1, 2, math.inf])
@pytest.mark.parametrize("dtype", [rl.float32, rl.bfloat16], ids=str)
def test_norms(order, dtype):
    tensors = [*lists(dtype)[0][order == math.inf :], rl.randn(40_000).to(dtype)]
    norms, primitives = launched(lambda: rl._foreach_norm(tensors, order))
    assert primitives == ["Norms"]
    assert_close(list(norms), [rl.linalg.vector_norm(x.cpu().double(), order).to(x) for x in tensors])
    together = rl.linalg.vector_norm(rl.cat([x.cpu().double().flatten() for x in tensors]), order)
    assert_close(rl.nn.utils.get_total_norm(tensors, order), together.to(tensors[0]))
    tensors[-1][20_000] = math.nan
    assert rl.nn.utils.get_total_norm(tensors, order).isnan()


def test_many_tensors_are_joined_as_few_are():
    parts = [rl.full((size, 3), float(size)) for size in range(8)]
    assert rl.cat(parts).tolist() == [row for part in parts for row in part.tolist()]
    assert rl.cat([part.t() for part in parts], 1).t().tolist() == rl.cat(parts).tolist()


@pytest.mark.parametrize("dtype", [rl.float32, rl.bfloat16], ids=str)
@pytest.mark.parametrize("step", [1, 2], ids=["contiguous", "with gaps"])
def test_running_statistics_move_wherever_they_lie(dtype, step):
    x = rl.tensor([[1.0, 10.0], [3.0, 14.0]], dtype=dtype)
    mean, variance = (rl.ones(2 * step, dtype=dtype)[::step] for _ in range(2))
    versions = mean._version, variance._version
    rl.nn.functional.batch_norm(x, mean, variance, training=True, momentum=0.25)
    assert (mean.tolist(), variance.tolist()) == ([1.25, 3.75], [1.25, 2.75])
    assert mean._version > versions[0] and variance._version > versions[1]
