"""Subclasses of Tensor, `__torch_function__`, and modes."""

import copy
import pickle
import threading

import pytest

import rushlight as rl
from rushlight import nn, overrides
from rushlight._ops._modes import Mode
from rushlight.nn import functional as F


class Tagged(rl.Tensor):
    pass


class Logged(rl.Tensor):
    calls = []  # noqa: RUF012

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        cls.calls.append(func)
        return super().__torch_function__(func, types, args, kwargs)


class Listing(overrides.TorchFunctionMode):
    def __init__(self):
        self.calls = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.calls.append(func)
        return func(*args, **kwargs)


def test_results_keep_the_class_and_the_graph():
    leaf = rl.ones(2, 2, requires_grad=True)
    x = leaf.as_subclass(Tagged)
    results = [x + 1, 1 - x, x[0], x.T, x.data, x[0].outer(x[1]), rl.cat([leaf, x]), *x]
    results += [*x.max(0), F.linear(leaf, x), x.double(), Tagged(2).zero_(), copy.deepcopy(x.detach())]
    results.append(pickle.loads(pickle.dumps(x.detach())))
    assert {type(result) for result in results} == {Tagged} and x.max(0).indices.tolist() == [0, 0]
    assert x.float() is x and x._base is leaf and repr(x.detach()[0]) == "Tagged([1., 1.])"
    (x * 3).sum().backward()
    assert type(leaf.grad) is rl.Tensor and leaf.grad.sum() == 12


def test_a_custom_function_keeps_the_class():
    class Double(rl.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, grad: grad * 2)

    y = Double.apply(rl.ones(1, requires_grad=True).as_subclass(Tagged))
    assert type(y) is Tagged and y.grad_fn.name() == "DoubleBackward"


def test_parameters_and_buffers_give_plain_results():
    assert type(nn.Parameter(rl.ones(1)) + 1) is type(nn.Buffer(rl.ones(1)) + 1) is rl.Tensor


def test_a_parameter_made_of_a_subclass_keeps_the_class():
    layer = nn.Linear(2, 1)
    layer.weight = nn.Parameter(rl.ones(1, 2).as_subclass(Tagged))
    assert type(layer.weight) is Tagged and isinstance(layer.weight, nn.Parameter)
    assert type(layer(rl.ones(2))) is Tagged and len(list(copy.deepcopy(layer).parameters())) == 2
    assert not isinstance(layer.weight + 1, nn.Parameter)


@pytest.mark.parametrize(
    ("use", "function"),
    [
        (rl.exp, rl.exp),
        (lambda x: x.exp(), rl.Tensor.exp),
        (lambda x: rl.outer(x, x), rl.outer),
        (lambda x: x.outer(x), rl.Tensor.outer),
        (lambda x: x.square_(), rl.Tensor.square_),
        (lambda x: x + 1, rl.Tensor.add),
        (lambda x: 1 - x, rl.Tensor.__rsub__),
        (lambda x: rl.stack(tensors=[rl.ones(2), x]), rl.stack),
        (lambda x: rl.ones(2, 2)[:, x.detach().long()], rl.Tensor.__getitem__),
        (lambda x: x.tolist(), rl.Tensor.tolist),
        (lambda x: x.shape, rl.Tensor.shape.__get__),
        (repr, rl.Tensor.__repr__),
    ],
)
def test_an_override_is_called_once_with_what_the_user_called(use, function):
    x = rl.ones(2).as_subclass(Logged)
    Logged.calls.clear()
    use(x)
    assert Logged.calls[-1] == function and len(Logged.calls) == (3 if function is rl.Tensor.__getitem__ else 1)


def test_another_class_takes_over_or_declines():
    class Lazy:
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return (func, types) if func in (rl.matmul, rl.outer) else NotImplemented

        def __radd__(self, other):
            return "reflected"

    assert rl.matmul(Lazy(), rl.ones(2)) == (rl.matmul, (Lazy,))
    assert rl.outer(rl.ones(2).as_subclass(Tagged), vec2=Lazy()) == (rl.outer, (Tagged, Lazy))
    assert rl.ones(1) + Lazy() == "reflected"
    with pytest.raises(TypeError, match="no __torch_function__ takes this call"):
        rl.exp(Lazy())


def test_a_subclass_is_asked_before_its_base():
    class Special(Tagged):
        pass

    assert type(rl.ones(1).as_subclass(Tagged) + rl.ones(1).as_subclass(Special)) is Special
    with pytest.raises(TypeError):
        rl.add(rl.ones(1).as_subclass(Tagged), rl.ones(1).as_subclass(Logged))


def test_a_member_of_a_later_base_is_not_hidden():
    class Pretends(rl.Tensor):
        shape = "its own"

    class Both(Logged, Pretends):
        pass

    assert rl.ones(1).as_subclass(Both).shape == "its own"


def test_a_mode_sees_the_outermost_calls_of_its_own_thread():
    with Listing() as outer, Listing() as inner:
        rl.tensor([1.0]).outer(rl.ones(1))
        other = threading.Thread(target=rl.zeros, args=(1,))
        other.start()
        other.join()
        with rl._C.DisableTorchFunction():
            rl.zeros(1)
    rl.zeros(1)
    assert outer.calls == inner.calls == [rl.tensor, rl.ones, rl.Tensor.outer]
    assert [overrides.resolve_name(call) for call in inner.calls] == [
        "torch.tensor",
        "torch.ones",
        "torch.Tensor.outer",
    ]


def test_a_trace_records_what_the_overrides_do():
    class Doubles(overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            return func(*args, **kwargs) * 2 if func is rl.sin else func(*args, **kwargs)

    with Doubles():
        traced = rl.jit.trace(lambda x: rl.sin(x.as_subclass(Tagged)).as_subclass(rl.Tensor), rl.ones(2))
    rl.testing.assert_close(traced(rl.ones(3)), rl.ones(3).sin() * 2)


def test_a_function_of_the_users_can_be_taken_over():
    @overrides.wrap_torch_function(lambda x: (x,))
    def twice(x):
        return x + x

    x = rl.ones(1).as_subclass(Logged)
    Logged.calls.clear()
    assert type(twice(x)) is Logged and Logged.calls == [twice] and not overrides.has_torch_function([rl.ones(1)])


def test_a_mode_sees_bound_arguments_and_may_open_a_composed_call():
    class Parts(Mode):
        def __init__(self, opens):
            self.opens, self.seen = opens, []

        def handle(self, call):
            self.seen.append((call.operation.name, call.arguments))
            return call.open() if self.opens else call.run()

    x = rl.ones(2)
    with Parts(False) as closed, Parts(True) as opened:
        x.sum(axis=0)
        x.view(1, 2)
        rl.nansum(x, axis=0)
    assert closed.seen == opened.seen[:3] and len(opened.seen) > 3
    assert closed.seen == [
        ("sum", {"input": x, "dim": 0, "keepdim": False, "dtype": None}),
        ("view", {"input": x, "size": (1, 2)}),
        ("nansum", {"input": x, "dim": 0, "keepdim": False, "dtype": None}),
    ]


def test_composed_operations_pickle_as_themselves():
    for function in (rl.outer, rl.Tensor.outer, rl.Tensor.square_, rl.tensor, F.prelu):
        assert pickle.loads(pickle.dumps(function)) is copy.deepcopy(function) is function
