"""Subclasses of Tensor, `__torch_function__`, and modes."""

import copy
import io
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


@pytest.mark.parametrize(
    ("use", "function"),
    [
        *((function, function) for function in (F.relu, F.dropout, F.relu6, rl.square_, nn.init.normal_)),
        (nn.init.kaiming_uniform_, nn.init.kaiming_uniform_),
        (lambda x: F.elu(x, inplace=True), F.elu),
        (lambda x: F.cross_entropy(x, rl.tensor([0, 1])), F.cross_entropy),
        (lambda x: x.double(), rl.Tensor.double),
        (lambda x: x.type(rl.int8), rl.Tensor.type),
        (lambda x: x.share_memory_(), rl.Tensor.share_memory_),
        (lambda x: x.mT, rl.Tensor.mT.__get__),
        (lambda x: +x, rl.Tensor.positive),
        (lambda x: 2 * x, rl.Tensor.mul),
    ],
)
def test_what_is_written_in_python_is_reported_whole(use, function):
    x = rl.ones(2, 2).as_subclass(Logged)
    Logged.calls.clear()
    assert type(use(x)) is Logged and Logged.calls == [function]
    assert overrides.resolve_name(function) is not None


def test_the_initialisers_keep_their_module():
    assert {own.__module__ for own in (nn.init.uniform_, nn.init.constant_)} == {nn.init.__name__}


both_classes = pytest.mark.parametrize("cls", [Tagged, Logged])


@both_classes
def test_an_instance_is_printed_pickled_and_saved(cls):
    x, file = rl.arange(4.0).view(2, 2).t().as_subclass(cls).requires_grad_(), io.BytesIO()
    x.unit = "m"
    assert str(x).startswith(f"{cls.__name__}([[0., 2.],")
    rl.save({"x": x}, file)
    with rl.serialization.safe_globals([cls]):
        loaded = rl.load(io.BytesIO(file.getvalue()))["x"]
    for other in (loaded, pickle.loads(pickle.dumps(x)), copy.deepcopy(x), copy.copy(x)):
        assert (type(other), other.tolist(), other.unit, other.requires_grad) == (cls, [[0, 2], [1, 3]], "m", True)


@both_classes
@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "LBFGS"])
def test_an_optimizer_trains_an_instance_as_it_does_a_plain_tensor(cls, name):
    def trained(weight):
        optimizer = getattr(rl.optim, name)([weight], lr=0.1)

        def loss():
            optimizer.zero_grad()
            (value := (weight - rl.arange(3)).pow(2).sum()).backward()
            nn.utils.clip_grad_norm_(weight, 2)
            return value

        optimizer.step(loss)
        optimizer.load_state_dict(optimizer.state_dict())
        optimizer.step(loss)
        return weight

    weight = trained(nn.Parameter(rl.ones(3).as_subclass(cls)))
    assert type(weight) is cls and weight.tolist() == trained(nn.Parameter(rl.ones(3))).tolist() != [1, 1, 1]


@both_classes
@pytest.mark.parametrize("workers", [0, 1])
def test_a_loader_collates_instances(cls, workers):
    samples = [{"x": rl.full((2,), place).as_subclass(cls)} for place in range(2)]
    (batch,) = rl.utils.data.DataLoader(samples, 2, num_workers=workers)
    assert type(batch["x"]) is cls and batch["x"].tolist() == [[0, 0], [1, 1]]


@both_classes
def test_a_model_is_traced_with_instances_as_input_and_weight(cls):
    model, file = nn.Sequential(nn.Linear(2, 3), nn.ELU(inplace=True), nn.Flatten(0)), io.BytesIO()
    model[0].weight = nn.Parameter(model[0].weight.detach().as_subclass(cls))
    traced = rl.jit.trace(lambda x: model(x).view(x.shape[0], -1).T, rl.randn(4, 2).as_subclass(cls))
    traced.save(file)
    x = rl.randn(5, 2).as_subclass(cls)
    for own in (traced, rl.jit.load(io.BytesIO(file.getvalue())), rl.jit.trace(model, x)):
        assert sorted(own(x).flatten().tolist()) == sorted(model(x).tolist())
