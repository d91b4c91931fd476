"""Module, the containers and the hooks against PyTorch's. Each scenario runs on both libraries."""

import copy
import pickle
from collections import OrderedDict

import pytest

import rushlight
from tests.parity.nn_helpers import Inputs, compare, plain, seeded_run, torch


def on_both(scenario):
    """Make a test of a function of the library, whose result must be the same for both."""

    def test():
        compare(scenario)

    return test


def tree(lib):
    """A model with a tied weight, a shared child, an empty place and each kind of buffer."""
    nn = lib.nn
    model = nn.Module()
    model.scale = nn.Parameter(lib.ones(2))
    model.body = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Linear(2, 2, bias=False))
    model.body[2].weight = model.body[0].weight
    model.again = model.body[1]
    model.add_module("nothing", None)
    model.register_buffer("steps", lib.arange(3))
    model.register_buffer("scratch", lib.ones(1), persistent=False)
    model.kept, model.loose = nn.Buffer(lib.ones(2)), nn.Buffer(lib.ones(2), persistent=False)
    return model


def names(pairs):
    return [name for name, _ in pairs]


@on_both
def test_walking_the_tree(lib):
    model, visited = tree(lib), []
    model.apply(lambda module: visited.append(type(module).__name__))
    walks = (model.named_parameters, model.named_buffers)
    return [
        [names(walk("m", recurse, once)) for walk in walks for recurse in (True, False) for once in (True, False)],
        [names(model.named_modules(prefix="m", remove_duplicate=once)) for once in (True, False)],
        [names(model.named_children()), visited, repr(model), repr(model.scale), repr(model.kept)],
        [model.state_dict(), dict(model.state_dict()._metadata), list(model.state_dict(prefix="m."))],
        [model.state_dict(keep_vars=keep)["scale"].requires_grad for keep in (True, False)],
        [
            model.get_parameter("body.0.bias"),
            model.get_buffer("again.running_var"),
            repr(model.get_submodule("body.2")),
        ],
        [name in dir(model) for name in ("scale", "body", "steps", "train")] + ["0" in dir(model.body)],
    ]


@on_both
def test_a_name_moves_between_kinds_of_member(lib):
    nn, model, log = lib.nn, lib.nn.Module(), []
    for value in (nn.Buffer(lib.ones(1)), lib.zeros(1), None, nn.Tanh(), None, nn.Parameter(lib.ones(1)), None):
        model.member = value
        log.append([list(model._parameters), list(model._buffers), list(model._modules), model.member is value])
    del model.member
    return log, hasattr(model, "member")


@on_both
def test_direct_writes_to_the_member_dictionaries(lib):
    nn, layer, other = lib.nn, lib.nn.Linear(2, 2), lib.ones(2, 2)
    layer._parameters["weight"] = other
    log = [layer.weight is other, layer(other)]
    layer._buffers.update(shift=layer._parameters.pop("bias"))
    log += [hasattr(layer, "bias"), layer.shift]
    layer._modules = OrderedDict(first=nn.Tanh())
    layer._modules.setdefault("second", nn.ReLU())
    log += [repr(layer.first), repr(layer.second), layer._modules.popitem()[0], hasattr(layer, "second")]
    layer._modules = {}
    layer._buffers.clear()
    return log, hasattr(layer, "first"), hasattr(layer, "shift")


@on_both
def test_a_wrapper_can_extend_attribute_lookup(lib):
    class Wrapper(lib.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = lib.nn.Linear(2, 3)

        def __getattr__(self, name):
            try:
                return super().__getattr__(name)
            except AttributeError:
                return getattr(self.inner, name)

    return Wrapper().out_features, Wrapper().weight, hasattr(Wrapper(), "width")


@on_both
def test_conversions_keep_identity_ties_and_gradients(lib):
    model, log = tree(lib), []
    weight, steps = model.body[0].weight, model.steps
    model.body(Inputs(lib).x(3, 2)).pow(3).sum().backward()
    grad = weight.grad
    for convert in (
        lambda: model.double(),
        lambda: model.to("cpu", lib.float32, True),
        lambda: model.to(lib.ones(1, dtype=lib.float64)),
        lambda: model.to(device=lib.device("cpu")).cpu(),
        lambda: model.to(dtype=lib.float32).requires_grad_(False).double().requires_grad_(),
        lambda: model.half().bfloat16().float(),
    ):
        same = [convert() is model, model.body[2].weight is weight, weight.grad is grad, model.steps is steps]
        log.append(plain([same, model.state_dict(), grad, weight.requires_grad]))
    model.zero_grad(set_to_none=False)
    log.append(plain(weight.grad))
    model.zero_grad()
    conv = lib.nn.Conv2d(3, 4, 2).to(memory_format=lib.channels_last)
    return log, weight.grad, model.type(lib.float64).steps, conv.weight.stride(), conv(lib.ones(1, 3, 3, 3))


@on_both
def test_copies_are_separate_and_keep_their_ties(lib):
    model, log = tree(lib), []
    model.scale.note = "kept"
    model.body(Inputs(lib).x(3, 2)).sum().backward()
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        other.scale = lib.nn.Parameter(other.scale * 2)
        ties = [other.body[2].weight is other.body[0].weight, other.again is other.body[1]]
        own = [other.scale is other._parameters["scale"], other.body[0].weight is not model.body[0].weight]
        log.append(
            [repr(other), ties, own, other.body[0].weight.grad, other.state_dict(), type(other.again.bias).__name__]
        )
    return log, model.state_dict(), pickle.loads(pickle.dumps(model.scale)).note


@on_both
def test_loose_loading_reports_the_keys(lib):
    model, state = tree(lib), {key: value * 2 for key, value in tree(lib).state_dict().items()}
    whole = repr(model.load_state_dict(state))
    del state["scale"], state["body.1.num_batches_tracked"], state["body.0.bias"]
    state |= dict.fromkeys(("scratch", "body.7.weight", "body.2.bias", "steps.more", "body"), lib.ones(1))
    report = model.load_state_dict(state, strict=False)
    return whole, repr(report), report.missing_keys, model.state_dict()


@on_both
def test_loading_by_assignment_adopts_the_tensors(lib):
    layer, state = lib.nn.BatchNorm1d(2), lib.nn.BatchNorm1d(2).double().state_dict()
    layer.bias.requires_grad_(False)
    layer.load_state_dict(state, assign=True)
    state["weight"].mul_(5)
    return layer.state_dict(), [(type(p).__name__, p.requires_grad) for p in layer.parameters()]


@on_both
def test_extra_state_and_the_hooks_of_saving_and_loading(lib):
    log = []

    class Counted(lib.nn.Linear):
        def get_extra_state(self):
            return {"count": 3}

        def set_extra_state(self, state):
            log.append(state)

    model = lib.nn.Sequential(Counted(2, 2))
    model[0].register_state_dict_pre_hook(lambda module, *args: log.append(args))
    model[0].register_state_dict_post_hook(
        lambda module, state, prefix, meta: state.update(old=state.pop("0.bias") * 2)
    )
    model.register_load_state_dict_pre_hook(lambda module, state, *rest: state.update({"0.bias": state.pop("old")}))
    model._register_load_state_dict_pre_hook(lambda state, prefix, *rest: log.append(sorted(state)))
    model[0].register_load_state_dict_post_hook(lambda module, keys: log.append(plain(module.bias)))
    model.register_load_state_dict_post_hook(lambda module, keys: keys.unexpected_keys.remove("stray"))
    state = model.state_dict()
    report = model.load_state_dict({**state, "stray": 1})
    lib.nn.modules.utils.consume_prefix_in_state_dict_if_present(state, "0.")
    return log, state, dict(state._metadata), repr(report)


@on_both
def test_forward_hooks_run_in_order_and_edit_the_call(lib):
    log, hooks = [], lib.nn.modules.module

    class Add(lib.nn.Module):
        def forward(self, x, extra=0):
            return 1 / x + extra

    layer = Add()
    handles = [
        layer.register_forward_pre_hook(lambda module, args: args[0] * 2),
        layer.register_forward_pre_hook(lambda module, args: log.append(["first", args]), prepend=True),
        layer.register_forward_pre_hook(lambda module, args, kwargs: (args, {"extra": 5}), with_kwargs=True),
        layer.register_forward_hook(lambda module, args, kwargs, y: log.append([args, kwargs, y]), with_kwargs=True),
        layer.register_forward_hook(lambda module, args, y: y * 10, prepend=True),
        layer.register_forward_hook(lambda module, args, y: log.append(["always", y]), always_call=True),
    ]
    with (
        hooks.register_module_forward_pre_hook(lambda module, args: log.append("before all")),
        hooks.register_module_forward_hook(lambda module, args, y: y + 100),
    ):
        log += [layer(4), Add()(4)]
    with pytest.raises(ZeroDivisionError):
        layer(0)
    for handle in handles:
        handle.remove()
        log.append(layer(4, extra=1))
    layer._forward_hooks["direct"] = lambda module, args, y: -y
    log.append(layer(4))
    layer._forward_hooks.clear()
    return log, layer(4), isinstance(handles[0], lib.utils.hooks.RemovableHandle)


@on_both
def test_a_copied_handle_removes_the_copied_hook(lib):
    layer = lib.nn.Identity()
    layer.handle = layer.register_forward_hook(lambda module, args, y: y + 1)
    other = copy.deepcopy(layer)
    hooked = other(1)
    other.handle.remove()
    return hooked, other(1), layer(1)


@pytest.mark.parametrize("input_needs_gradient", [True, False])
def test_backward_hooks_see_and_edit_the_gradients(input_needs_gradient):
    def run(lib):
        log, data = [], Inputs(lib)

        class Two(lib.nn.Linear):
            def forward(self, x, factor, fixed):
                return super().forward(x) * factor + fixed, "label", x * self.bias

        def halve(gradients):
            return tuple(None if grad is None else grad / 2 for grad in gradients)

        layer, x = Two(3, 3), data.x(2, 3).requires_grad_(input_needs_gradient)
        layer.register_full_backward_pre_hook(lambda module, output: halve(output))
        layer.register_full_backward_hook(lambda module, *gradients: log.append(plain(gradients)))
        layer.register_full_backward_hook(lambda module, input, output: halve(input), prepend=True)
        with lib.nn.modules.module.register_module_full_backward_pre_hook(lambda m, output: log.append(m is layer)):
            data.backward(layer(x, 2, data.noise(3)))
        data.backward(layer(x, 2, data.noise(3))[0])
        with lib.no_grad():
            layer(x, 2, 0)
        return log, x.grad, layer.weight.grad, layer.bias.grad

    compare(run)


@on_both
def test_registration_hooks(lib):
    log, hooks = [], lib.nn.modules.module
    with (
        hooks.register_module_parameter_registration_hook(lambda module, name, p: lib.nn.Parameter(p[:1].detach())),
        hooks.register_module_buffer_registration_hook(lambda module, name, buffer: log.append(name)),
        hooks.register_module_module_registration_hook(lambda module, name, child: log.append(name)),
    ):
        model = lib.nn.Sequential(lib.nn.BatchNorm1d(3, bias=False), lib.nn.Linear(3, 3, bias=False))
    return log, model.state_dict()


def steps_on(container, steps, lib):
    """The result of each statement or expression, and the container after it."""
    scope, log = {**vars(lib.nn), "c": container, "ones": lib.ones, "OrderedDict": OrderedDict}, []
    for step in steps.split("; "):
        is_statement = step.startswith("del ") or "= " in step
        result = (exec if is_statement else eval)(step, scope)
        container = scope["c"]
        log.append([step, repr(result), repr(container), len(container), list(container.state_dict())])
    return log


IN_ORDER = (
    "c.append(Linear(1, 2)); c.extend([Tanh(), Tanh(), ReLU()]); c[-1]; c[1:]; c[::-1]; c[0] = Linear(2, 2); "
    "c.insert(1, ELU()) and None; c.insert(0, SELU()) and None; c.pop(1); del c[-1]; c + c; c += c[:1]; list(c); "
    "del c[1:3]; c.set_submodule('0', Identity())"
)
BY_NAME = "c.update({'b': V, 'a': V}); c.update([('d', V)]); c['c'] = V; c['a']; 'a' in c; list(c); list(c.items()); "
BY_NAME += "list(c.values()); c.pop('b'); del c['d']; c.update(OrderedDict(z=V, y=V)); c.z; list(c.keys())"


@pytest.mark.parametrize(
    ("kind", "steps"),
    [
        ("ModuleList", IN_ORDER),
        ("Sequential", IN_ORDER + "; c * 2; 2 * c; c *= 2; c = Sequential(OrderedDict(a=ELU(), b=ReLU())); c[1:]; c.b"),
        ("ModuleDict", BY_NAME.replace("V", "Linear(1, 1)") + "; c.clear()"),
        (
            "ParameterDict",
            BY_NAME.replace("V", "ones(2, 1)") + "; c['n'] = 3; c.get('q', 4); c.setdefault('q', ones(1)); c.copy(); "
            "c | c; c.fromkeys('uv', ones(1)); list(reversed(c)); c.popitem(); c.clear()",
        ),
        ("ParameterList", "c.append(ones(2)); c.extend([ones(1, 3), 'text']); c[-2]; c[:2]; c[0] = ones(3); c += [2]"),
    ],
)
def test_container(kind, steps):
    compare(lambda lib: steps_on(getattr(lib.nn, kind)(), steps, lib))


@pytest.mark.parametrize(
    "source",
    [
        "Module()(1)",
        "Module(1)",
        "m.width",
        "m.weight = ones(2, 2)",
        "m.weight = Tanh()",
        "m.child = Tanh(); m.child = 3",
        "m.register_buffer('b', ones(1)); m.b = 3",
        "m.register_buffer('b', 3)",
        "m.register_buffer('weight', ones(1))",
        "m.register_buffer('a.b', ones(1))",
        "m.register_parameter('', None)",
        "m.register_parameter(3, None)",
        "m.register_parameter('p', ones(1))",
        "m.add_module('train', Tanh())",
        "m.add_module('child', 3)",
        "Module.__new__(Module).p = Parameter(ones(1))",
        "del m.width",
        "m.get_submodule('weight')",
        "m.get_parameter('in_features')",
        "m.get_buffer('weight')",
        "m.set_submodule('child', Tanh(), strict=True)",
        "m.train(1)",
        "m.to(ones(1).long().dtype)",
        "m.to(size=3)",
        "m.load_state_dict({})",
        "m.load_state_dict([1])",
        "m.load_state_dict({'weight': ones(3, 2)}, strict=False)",
        "m.load_state_dict({'weight': 3}, strict=False)",
        "m.register_forward_pre_hook(lambda *args: 3, with_kwargs=True); m(ones(2))",
        "m.register_full_backward_hook(lambda *args: ()); m(m.bias).sum().backward()",
        "Parameter(ones(1).long())",
        "Sequential(3)",
        "Sequential(m)[1]",
        "Sequential(m).insert(3, m)",
        "Sequential(m) * 0",
        "Sequential(m) + [m]",
        "ModuleList(3)",
        "ModuleList([m])[-2]",
        "ModuleList([m])(1)",
        "ModuleDict({'keys': m})",
        "ModuleDict([('a', m, m)])",
        "ModuleDict()['a']",
        "ParameterList(ones(2))",
        "ParameterDict({'keys': ones(1)})",
        "ParameterDict()[1] = 2",
    ],
)
def test_misuse_raises_pytorchs_type(source):
    def run(lib):
        exec(source, {**vars(lib.nn), "ones": lib.ones, "m": lib.nn.Linear(2, 2)})

    with pytest.raises(Exception) as theirs:
        seeded_run(run, torch)
    with pytest.raises(theirs.type):
        seeded_run(run, rushlight)


def test_module_lacks_no_method():
    methods = {name: value for name, value in vars(torch.nn.Module).items() if callable(value) and name.islower()}
    # transformers adds one of its own, once another test has used it.
    public = {name for name, value in methods.items() if not value.__module__.startswith("transformers")}
    missing = {name for name in public if not name.startswith("_") and not hasattr(rushlight.nn.Module, name)}
    assert missing <= {"ipu", "mtia", "xpu"}
