"""Hooks, nodes and checks of the autograd graph."""

import gc
import weakref

import pytest

import rushlight as rl
from rushlight import memory


class Payload:
    pass


@pytest.mark.parametrize("held", ["node", "y", "loss", "y, node", "y, loss, x", "x[0], loss.grad_fn", "y * 2, y + 1"])
@pytest.mark.parametrize("hooked", ["x", "y", "node"])
def test_a_cycle_through_a_hook_is_collected(hooked, held):
    def build():
        x = rl.ones(100, requires_grad=True)
        y, payload = x * 2, Payload()
        names = {"x": x, "y": y, "node": y.grad_fn, "loss": y.exp().sum()}
        payload.held = eval(held, {}, names)
        names[hooked].register_hook(lambda *grads: payload and None)
        return weakref.ref(payload)

    gc.collect()
    before, alive = memory.stats().live_bytes, build()
    gc.collect()
    assert alive() is None and memory.stats().live_bytes == before


@pytest.mark.parametrize("hooked", ["x", "y", "node"])
def test_a_hook_that_a_live_graph_can_call_is_not_collected(hooked):
    def build(calls):
        x = rl.ones(1, requires_grad=True)
        y = x * 2
        names = {"x": x, "y": y, "node": y.grad_fn}
        names[hooked].register_hook(lambda *grads: calls.append(len(names)))
        return y.exp()

    calls = []
    loss = build(calls)
    gc.collect()
    loss.backward()
    assert calls == [3]


def test_a_cycle_through_a_custom_function_is_collected():
    class Keeps(rl.autograd.Function):
        @staticmethod
        def forward(ctx, x, owner):
            ctx.owner = owner
            return x * 1

    owner = Payload()
    owner.y = Keeps.apply(rl.ones(1, requires_grad=True), owner)
    owner.loss, alive = owner.y.sum(), weakref.ref(owner)
    assert owner.y.grad_fn.owner is owner
    del owner
    gc.collect()
    assert alive() is None


def test_a_node_is_one_object_of_a_class_named_after_the_operation():
    x = rl.ones(1, requires_grad=True)
    node = x.exp().grad_fn
    assert type(node).__name__ == node.name() == "ExpBackward0" and isinstance(node, rl.autograd.graph.Node)
    ((accumulator, output),) = node.next_functions
    assert accumulator is (x + 1).grad_fn.next_functions[0][0] and accumulator.variable is x and output == 0
    assert type(accumulator).__name__ == "AccumulateGrad" and not hasattr(node, "variable")


def test_a_nodes_hooks_see_and_replace_its_gradients():
    x, seen = rl.ones(2, requires_grad=True), []
    y = x.sum() * rl.tensor([1.0, 2.0])
    y.grad_fn.register_prehook(lambda outputs: (outputs[0] * 10,))
    y.grad_fn.register_hook(lambda inputs, outputs: seen.append((inputs[0].tolist(), inputs[1], outputs[0].tolist())))
    y.grad_fn.register_hook(lambda inputs, outputs: (inputs[0] + 1, None))
    y.grad_fn.register_hook(lambda inputs, outputs: 1 / 0).remove()
    accumulator = x.expand_as(x).grad_fn.next_functions[0][0]
    accumulator.register_hook(lambda inputs, outputs: seen.append(x.grad.tolist()))
    y.sum().backward()
    assert seen == [(30, None, [10, 10]), [31, 31]]


@pytest.mark.parametrize("answer", [(), (rl.ones(3),), rl.ones(1), (1,)])
def test_a_nodes_hook_must_return_what_fits(answer):
    y = rl.ones(1, requires_grad=True).exp()
    y.grad_fn.register_prehook(lambda grads: answer)
    with pytest.raises((RuntimeError, TypeError)):
        y.backward()


def test_a_hook_after_accumulation_may_not_return_a_value():
    x = rl.ones(1, requires_grad=True)
    x.register_post_accumulate_grad_hook(lambda p: p.grad * 2)
    with pytest.raises(RuntimeError, match="must return None"):
        x.sum().backward()


def test_reading_the_grad_of_a_result_warns():
    with pytest.warns(UserWarning, match="retain_grad"):
        assert (rl.ones(1, requires_grad=True) * 2).grad is None


def test_gradcheck_notices_a_backward_that_varies():
    class Noisy(rl.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, g: g * (1 + 1e-6 * rl.rand_like(g)))

    x = rl.ones(2, dtype=rl.float64, requires_grad=True)
    with pytest.raises(RuntimeError, match="not deterministic"):
        rl.autograd.gradcheck(Noisy.apply, x)
    assert rl.autograd.gradcheck(Noisy.apply, x, nondet_tol=1e-5, check_forward_ad=False, masked=False)


def test_vmap_of_grad():
    assert rl.func.vmap(rl.func.grad(lambda v: v * v))(rl.tensor([1.0, 2.0])).tolist() == [2, 4]


def test_forward_mode():
    forward = rl.autograd.forward_ad
    with forward.dual_level():
        y = forward.make_dual(rl.tensor(3.0), rl.tensor(1.0)) ** 2
        assert forward.unpack_dual(y).tangent.item() == 6
