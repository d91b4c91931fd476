"""Members, hooks and loading of modules: what libraries patch, read and write."""

import copy
import pickle
from collections import OrderedDict
from pathlib import Path

import pytest

import rushlight as rl
from rushlight import nn

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_members_are_only_in_their_tables():
    layer = nn.BatchNorm1d(2)
    layer.child = nn.Tanh()
    assert [name for name, value in vars(layer).items() if isinstance(value, rl.Tensor | nn.Module)] == []


def test_module_runs_the_child_that_it_lists():
    base, wrapper = nn.Sequential(nn.Linear(2, 2)), nn.Module()
    wrapper.__dict__.update(base.__dict__)
    wrapper._modules["0"] = nn.Identity()
    assert getattr(wrapper, "0") is getattr(base, "0") is dict(wrapper.named_children())["0"]


def test_a_shallow_copy_shares_the_tables():
    layer = nn.Linear(2, 2)
    other = copy.copy(layer)
    other.weight = nn.Parameter(rl.ones(2, 2))
    assert layer.weight is other.weight is next(layer.parameters())


def test_a_layer_uses_what_its_getattr_gives(monkeypatch):
    lookup = nn.Module.__getattr__

    def redirected(self, name):
        return rl.full((1,), 7.0) if name == "bias" and "bias" in self._parameters else lookup(self, name)

    plain, wrapped = nn.Linear(1, 1), type("Wrapped", (nn.Linear,), {"__getattr__": redirected})(1, 1)
    assert wrapped(rl.zeros(1)).item() == 7
    monkeypatch.setattr(nn.Module, "__getattr__", redirected)
    assert plain(rl.zeros(1)).item() == 7


def test_a_layer_uses_an_attribute_that_hides_its_parameter():
    layer = nn.Linear(1, 1)
    vars(layer)["bias"] = rl.full((1,), 7.0)
    assert layer(rl.zeros(1)).item() == 7


def test_assignment_goes_through_the_register_methods():
    seen = []

    class Watched(nn.Linear):
        def register_parameter(self, name, param):
            seen.append(name)
            super().register_parameter(name, param)

        def register_buffer(self, name, tensor):
            super().register_buffer(name, tensor * 2)

    layer = Watched(1, 1)
    layer.extra, layer.count = nn.Parameter(rl.ones(1)), nn.Buffer(rl.ones(1))
    assert seen == ["weight", "bias", "extra"] and layer.count.item() == 2


def test_casts_go_through_apply_and_not_through_to():
    calls = []

    class Watched(nn.Linear):
        to = None

        def _apply(self, fn):
            calls.append(fn(rl.ones(1)).dtype)
            return super()._apply(fn)

    Watched(1, 1).cpu().double().half().share_memory()
    assert calls == [rl.float32, rl.float64, rl.float16, rl.float32]


@pytest.mark.parametrize(
    ("name", "layer"),
    [
        ("linear", nn.Linear(2, 2)),
        ("conv1d", nn.Conv1d(2, 2, 1)),
        ("conv_transpose1d", nn.ConvTranspose1d(2, 2, 1)),
        ("relu", nn.ReLU()),
        ("dropout", nn.Dropout()),
        ("softmax", nn.Softmax(0)),
        ("max_pool2d", nn.MaxPool2d(1)),
        ("batch_norm", nn.BatchNorm1d(2)),
    ],
)
def test_a_patched_function_is_called(name, layer, monkeypatch):
    monkeypatch.setattr(nn.functional, name, lambda *args, **kwargs: "patched")
    assert layer(rl.ones(2, 2, 2)) == "patched"


@pytest.mark.parametrize("place", ["class", "instance", "compiled"])
def test_a_replaced_call_is_used(place, monkeypatch):
    layer = nn.Tanh()
    target = nn.Module if place == "class" else layer
    monkeypatch.setattr(target, "_compiled_call_impl" if place == "compiled" else "_call_impl", lambda *args: "patched")
    assert layer(rl.ones(1)) == "patched"


def test_hook_tables_can_be_moved_between_modules():
    first, second = nn.Identity(), nn.Identity()
    handle = first.register_forward_hook(lambda module, args, kwargs, y: y + 1, with_kwargs=True)
    second._forward_hooks, first._forward_hooks = first._forward_hooks, OrderedDict()
    second._forward_hooks_with_kwargs[handle.id] = True
    assert (first(1), second(1)) == (1, 2)
    handle.remove()
    assert second(1) == 1


def test_a_forward_hook_that_a_pre_hook_adds_runs_in_the_same_call():
    layer = nn.Identity()
    layer.register_forward_pre_hook(lambda module, args: module.register_forward_hook(lambda m, x, y: -y) and None)
    assert layer(1) == -1


def test_a_new_hook_does_not_replace_an_unpickled_one():
    layer = nn.Identity()
    taken = layer.register_forward_hook(lambda module, args, y: y + 1).id + 1
    layer._forward_hooks[taken] = lambda module, args, y: y + 10
    layer.register_forward_hook(lambda module, args, y: y + 100)
    assert layer(0) == 111


def test_legacy_backward_hook_fires_for_a_dict_output():
    class Head(nn.Linear):
        def forward(self, x):
            return {"name": "head", "score": super().forward(x).sum()}

    head, seen = Head(2, 2), []
    head.register_backward_hook(lambda module, inputs, outputs: seen.append(outputs[0].item()))
    for needs_gradient in (False, True):
        (head(rl.ones(1, 2, requires_grad=needs_gradient))["score"] * 3).backward()
    assert seen == [3, 3]


def test_a_module_with_hooks_from_the_first_release_opens(capsys):
    model, scaler = pickle.loads((FIXTURES / "hooked-module-0.1.pickle").read_bytes())
    assert "weight" not in vars(model[0]) and scaler.get_scale() == 8
    assert isinstance(model(rl.ones(1, 2)), slice)
    assert capsys.readouterr().out.endswith("{}\n")  # the hook `print` was given the keyword arguments
    model.handle.remove()
    model.load_state_dict({"0.weight": rl.eye(2) * 2}, strict=False)
    assert model(rl.ones(1, 2))[0].tolist() == pytest.approx([2, 2], abs=1e-4)


def test_zero_dim_buffer_takes_a_format_specification():
    assert f"{nn.Buffer(rl.tensor(0.25)):.3f}" == "0.250"


def test_a_lazy_weight_has_no_shape():
    with pytest.raises(RuntimeError, match="no shape yet"):
        _ = nn.LazyLinear(2).weight.shape


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize("key", ["0.weight", "_orig_mod.0.weight", "0._orig_mod.weight"])
def test_checkpoint_of_a_compiled_model_loads(key, strict):
    model = rl.compile(nn.Sequential(nn.Linear(1, 1, bias=False)))
    assert model.load_state_dict({key: rl.full((1, 1), 3.0)}, strict) == ([], [])
    assert model[0].weight.item() == 3


def test_a_compiled_prefix_is_kept_where_it_means_something():
    layer, wrapper = nn.Linear(1, 1, bias=False), nn.Module()
    state = {"_orig_mod.weight": rl.zeros(1, 1), "weight": rl.ones(1, 1)}
    assert layer.load_state_dict(state, strict=False) == ([], ["_orig_mod.weight"]) and layer.weight.item() == 1
    wrapper._orig_mod = layer
    assert wrapper.load_state_dict(state, strict=False) == ([], ["weight"]) and layer.weight.item() == 0


@pytest.mark.parametrize("member", [lambda: nn.Parameter(rl.ones(1)), nn.PReLU], ids=["parameters", "children"])
def test_load_state_dict_looks_at_each_name_a_few_times(member):
    looks = 0

    def counted(method):
        def look(*args):
            nonlocal looks
            looks += 1
            return method(*args)

        return look

    class Name(str):
        __hash__, __eq__, startswith = str.__hash__, counted(str.__eq__), counted(str.startswith)

    model = nn.Module()
    for number in range(500):
        setattr(model, Name(f"p{number}"), member())
    state, looks = {Name(key): value for key, value in model.state_dict().items()}, 0
    model.load_state_dict(state)
    assert looks < 20_000


def test_a_patched_loader_runs_once(monkeypatch):
    calls, load = [], nn.Module._load_from_state_dict
    monkeypatch.setattr(nn.Module, "_load_from_state_dict", lambda *args: calls.append(load(*args)))
    nn.Tanh().load_state_dict({})
    assert len(calls) == 1


def test_a_loader_of_ones_own_can_run_the_pre_hooks():
    layer, seen = nn.Tanh(), []
    layer.register_load_state_dict_pre_hook(lambda *args: seen.append(args))
    layer._register_load_state_dict_pre_hook(lambda *args: seen.append(args))
    for hook in layer._load_state_dict_pre_hooks.values():
        hook("state")
    assert seen == [(layer, "state"), ("state",)]


def test_writes_to_the_flat_weights_of_a_recurrent_layer_count():
    layer, x = nn.RNN(2, 2, bias=False), rl.ones(3, 2)
    assert layer._flat_weights_names == ["weight_ih_l0", "weight_hh_l0"]
    layer._flat_weights[0] = rl.zeros(2, 2)
    assert not layer(x)[0].any()
    layer.weight_ih_l0 = nn.Parameter(rl.ones(2, 2))
    assert layer(x)[0].all()
    layer._flat_weights = [rl.zeros(2, 2)] * 2
    assert not layer(x)[0].any()
    layer._flat_weights = []
    with pytest.raises(RuntimeError, match="must hold 2 tensors"):
        layer(x)
