"""One tensor is one Python object, and the private names on it work or raise."""

import copy
import threading
import weakref

import pytest

import rushlight as rl
from rushlight import memory, nn

pytestmark = pytest.mark.usefixtures("no_collector")

NOTHING_TO_DO = """p.to("cpu"); p.to(p.dtype); p.to(p); p.cpu(); p.float(); p.type(p.dtype); p.type_as(p)
    p.contiguous(); p.conj(); +p; p.flatten(1); p.to_dense(); rl.as_tensor(p); rl.atleast_1d(p); p.real
    nn.Dropout().eval()(p)"""


@pytest.mark.parametrize("expression", [part.strip() for part in NOTHING_TO_DO.replace("\n", ";").split(";")])
def test_a_call_with_nothing_to_do_returns_the_same_object(expression):
    p = nn.Parameter(rl.ones(2, 2))
    assert eval(expression) is p


def test_a_parameter_moved_to_its_own_device_is_trained_and_saved():
    model = nn.Linear(2, 2)
    model.pos = nn.Parameter(rl.zeros(2)).to("cpu")
    optimizer = rl.optim.SGD(model.parameters(), lr=0.1)
    (model(rl.ones(2)) + model.pos).sum().backward()
    optimizer.step()
    assert model.state_dict()["pos"].tolist() == pytest.approx([-0.1, -0.1])


def test_a_tensor_from_the_constructor_is_one_object_too():
    x = rl.Tensor([1, 2])
    assert x.float() is x and x[:1]._base is x


def test_a_gradient_keeps_its_object_while_it_is_the_gradient():
    p = rl.ones(2, requires_grad=True)
    p.sum().backward()
    p.grad.clipped = True
    alive = weakref.ref(p.grad)
    p.sum().backward()
    assert p.grad is alive() and p.grad.clipped and p.grad.tolist() == [2, 2]
    p.grad = None
    assert alive() is None


def test_a_view_keeps_the_object_of_its_base():
    base = nn.Parameter(rl.ones(2, 2))
    base.tag, alive = "kept", weakref.ref(base)
    view = base.t()[0]
    del base
    assert type(view._base) is nn.Parameter and view._base.tag == "kept"
    view.data = rl.ones(2)
    assert alive() is None


class Scaled(rl.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * 1

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        Scaled.seen = weakref.ref(x)
        return grad * x.scale


@pytest.mark.parametrize("is_kept", [True, False])
def test_a_saved_tensor_comes_back_with_its_attributes(is_kept):
    p = nn.Parameter(rl.ones(1))
    x = p if is_kept else p * 1
    x.scale = 10
    y = Scaled.apply(x)
    del x
    y.backward()
    assert p.grad.tolist() == [10] and Scaled.seen() is (p if is_kept else None)


def test_a_with_block_closes_only_its_own_view():
    batch, before = rl.ones(100), memory.stats().live_bytes
    with batch.float() as data, batch as again:
        assert data._base is batch and again.data_ptr() == batch.data_ptr()
    assert data.closed and again.closed and not batch.closed
    with batch.double() as data:
        assert memory.stats().live_bytes == before + 800
    assert memory.stats().live_bytes == before


def test_blocks_on_one_tensor_may_end_in_any_order():
    def user(x):
        with x as view:
            yield view

    x = rl.ones(2)
    first, second = user(x), user(x)
    views = next(first), next(second)
    ending = threading.Thread(target=first.close)
    ending.start()
    ending.join()
    assert [view.closed for view in views] == [True, False]


def test_gradients_pass_through_a_with_block():
    x = rl.ones(2, requires_grad=True)
    with x as dense, x.to_sparse() as sparse:
        loss = dense.sum() + sparse.to_dense().sum()
    loss.backward()
    assert x.grad.tolist() == [2, 2]


def test_a_gradient_handed_over_through_the_underscore_is_stepped():
    shared = nn.Linear(2, 1, bias=False).share_memory()
    local, before = copy.deepcopy(shared), shared.weight.detach().clone()
    local(rl.ones(2)).backward()
    shared.weight._grad = local.weight.grad
    rl.optim.SGD(shared.parameters(), 1.0).step()
    rl.testing.assert_close(shared.weight.detach(), before - 1)
    assert shared.weight._grad is local.weight.grad


def test_other_private_names_work_or_raise():
    x, calls = rl.ones(1, requires_grad=True), []
    x.register_hook(calls.append)
    assert list(x._backward_hooks.values()) == [calls.append]
    with pytest.raises(AttributeError):
        x._backward_hooks.clear()
    x._backward_hooks = {0: lambda grad: grad * 3}
    y = x * 2
    y.backward()
    assert not calls and x.grad.item() == 6
    y._grad_fn = None
    assert not y.requires_grad
    for name in ("_base", "_version", "grad_fn", "is_leaf", "retains_grad", "output_nr", "_cdata"):
        with pytest.raises(AttributeError):
            setattr(x, name, None)
    with pytest.raises(NotImplementedError):
        x.grad_dtype = rl.float64
    with pytest.warns(UserWarning, match="no effect"):
        x.volatile = True


def test_deepcopy_keeps_views_on_one_storage():
    table = rl.zeros(4, 3)
    copied = copy.deepcopy({"table": table, "reward": table[:, 2], "bits": table.view(rl.int32)})
    copied["reward"][0] = 5
    assert copied["table"][0, 2].item() == 5 and copied["bits"][0, 2] != 0 and not table.any()


def test_deepcopy_keeps_a_gradient_with_its_owner():
    flat, x = rl.zeros(4), rl.ones(2, requires_grad=True)
    x.grad = flat[2:]
    x, grad, flat = copy.deepcopy((x, x.grad, flat))
    x.sum().backward()
    assert x.grad is grad and flat.tolist() == [0, 0, 1, 1]
