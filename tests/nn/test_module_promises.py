"""Beyond PyTorch: memory that goes at once, loads that fail cleanly, and errors that name the layer."""

import copy
import pickle

import pytest

import rushlight as rl
from rushlight import nn
from rushlight.nn.utils import parametrizations, parametrize

pytestmark = pytest.mark.any_device


def live_bytes():
    return rl.memory.stats(rl.get_default_device()).live_bytes


def values(model):
    return {name: (tensor.dtype, tensor.tolist()) for name, tensor in model.state_dict().items()}


class SelfHooked(nn.Linear):
    """Hooks itself with its own methods, and keeps the handles, its output and its gradient."""

    def __init__(self, *sizes):
        super().__init__(*sizes)
        self.handles = [self.register_forward_hook(self.keep), self.register_full_backward_hook(self.keep)]
        self._register_load_state_dict_pre_hook(self.keep)

    def keep(self, *arguments):
        self.kept = arguments[-1]


def with_every_hook():
    layer = nn.Linear(4, 4)
    for name in dir(layer):
        if name.startswith("register_") and name.endswith("_hook"):
            getattr(layer, name)(lambda *arguments: None)
    return layer


MODELS = {
    "plain": lambda: nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout()),
    "recurrent": lambda: nn.LSTM(4, 4, 2, bidirectional=True),
    "transformer": lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8), 2),
    "every hook": with_every_hook,
    "own methods as hooks": lambda: SelfHooked(4, 4),
    "copied": lambda: copy.deepcopy(SelfHooked(4, 4)),
    "unpickled": lambda: pickle.loads(pickle.dumps(SelfHooked(4, 4))),
    "weight norm hook": lambda: nn.utils.weight_norm(nn.Linear(4, 4)),
    "spectral norm hook": lambda: nn.utils.spectral_norm(nn.Linear(4, 4)),
    "weight norm": lambda: parametrizations.weight_norm(nn.Linear(4, 4)),
    "spectral norm": lambda: copy.deepcopy(parametrizations.spectral_norm(nn.Linear(4, 4))),
}


@pytest.mark.parametrize("name", MODELS)
def test_dropping_a_model_frees_it_at_once(name, no_collector):
    def use(model):
        model.double().load_state_dict(model.state_dict())
        with parametrize.cached():
            output = model(rl.ones(3, 4, dtype=rl.float64, requires_grad=True))
        output[0].sum().backward()
        for fail in (lambda: model(rl.ones(3, 5)), lambda: model.load_state_dict({})):
            try:
                fail()
            except (RuntimeError, AssertionError):
                continue
            pytest.fail("no error")
        return live_bytes()

    start = live_bytes()
    assert use(MODELS[name]()) > start
    assert live_bytes() == start


def fail_in_a_hook(module, keys):
    raise RuntimeError("refused")


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("hook", [None, lambda module, keys: None, fail_in_a_hook])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"2.bias": rl.ones(7)}, r"2\.bias: size mismatch.*\[7\].*\[3\]|refused"),
        ({"2.bias": "text"}, r"2\.bias: it is a str|refused"),
        ({"3.weight": rl.ones(1)}, r"Unexpected keys: '3\.weight'|refused"),
    ],
)
def test_a_failed_load_changes_nothing(change, message, hook, assign):
    model, other = (nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Linear(2, 3)) for _ in range(2))
    other(rl.randn(4, 2))
    if hook:
        model[1].register_load_state_dict_post_hook(hook)
    before, parameters = values(model), list(model.parameters())
    with pytest.raises(RuntimeError, match=message):
        model.load_state_dict({**other.double().state_dict(), **change}, assign=assign)
    assert values(model) == before
    assert list(map(id, model.parameters())) == list(map(id, parameters))
    assert model[0].weight is parameters[0]


@pytest.mark.parametrize("hooked", [False, True])
def test_a_tensor_that_cannot_be_written_fails_the_load_before_it_changes_anything(hooked):
    layer = nn.Linear(2, 2)
    layer.register_buffer("repeated", rl.ones(1).expand(3))
    layer.register_buffer("links", rl.eye(2).to_sparse(), persistent=False)
    if hooked:
        layer.register_load_state_dict_post_hook(lambda module, keys: None)
    before = values(layer)
    with pytest.raises(RuntimeError, match="repeated: the model's tensor is an expanded tensor"):
        layer.load_state_dict({name: tensor * 2 for name, tensor in layer.state_dict().items()})
    assert values(layer) == before
    assert layer.links.to_dense().tolist() == [[1, 0], [0, 1]]


def test_sparse_buffers_and_gradients_are_converted_and_loaded():
    table = nn.Embedding(3, 1, sparse=True)
    table.register_buffer("links", rl.eye(2).to_sparse())
    table(rl.tensor([1, 1])).sum().backward()
    table.double().load_state_dict({"links": (rl.eye(2) * 3).to_sparse()}, strict=False)
    for tensor, expected in ((table.weight.grad, [[0], [2], [0]]), (table.links, [[3, 0], [0, 3]])):
        assert (tensor.is_sparse, tensor.dtype, tensor.to_dense().tolist()) == (True, rl.float64, expected)


def test_a_refused_batch_leaves_the_running_statistics_alone():
    layer = nn.BatchNorm1d(2)
    before = values(layer)
    with pytest.raises(RuntimeError):
        layer(rl.ones(4, 3))
    assert values(layer) == before


def test_a_refused_parametrization_changes_nothing():
    class Shrink(nn.Flatten):
        def right_inverse(self, x):
            return x * 2

    layer = nn.Linear(2, 2)
    before = values(layer)
    with pytest.raises(ValueError, match=r"\[2, 2\].*\[4\]"):
        parametrize.register_parametrization(layer, "weight", Shrink(0))
    assert values(layer) == before and type(layer) is nn.Linear


def test_an_error_names_only_the_innermost_layer():
    model = nn.Sequential(nn.Sequential(nn.Linear(2, 3), nn.Linear(4, 5)))
    model[0][1].register_forward_hook(lambda *arguments: None)
    with pytest.raises(RuntimeError, match=r"^Linear\(in_features=4, out_features=5, bias=True\): ") as caught:
        model(rl.ones(2))
    assert "Sequential" not in str(caught.value)


def test_a_users_own_error_keeps_its_words():
    class Picky(nn.Module):
        def forward(self, x):
            raise ValueError("not today")

    with pytest.raises(ValueError, match=r"^not today$"):
        nn.Sequential(Picky())(1)


def test_naming_the_layer_does_not_run_or_hide_anything():
    layer = parametrizations.spectral_norm(nn.Linear(2, 2), "bias")
    del layer.in_features
    with pytest.raises(RuntimeError, match=r"^ParametrizedLinear: linear"):
        layer(rl.ones(3))


def test_backward_hooks_allow_work_in_place():
    layer, seen = nn.ReLU(inplace=True), []
    layer.register_full_backward_hook(
        lambda module, input, output: seen.extend([input[0].tolist(), output[0].tolist()])
    )
    leaf = rl.tensor([-1.0, 2.0], requires_grad=True)
    x = leaf * 1
    layer(x).mul_(3).sum().backward(retain_graph=True)
    x.sum().backward()
    assert x.tolist() == [0, 2]
    assert seen == [[0, 3], [3, 3], [0, 1], [1, 1]]
    assert leaf.grad.tolist() == [0, 4]


def test_a_parametrized_module_can_be_pickled_and_its_copy_changed_alone():
    layer = parametrizations.weight_norm(nn.Linear(2, 2))
    other = parametrize.remove_parametrizations(pickle.loads(pickle.dumps(layer)), "weight")
    assert type(other) is nn.Linear and parametrize.is_parametrized(layer)
    assert other.weight.tolist() == layer.weight.tolist()


def test_appending_to_a_slice_loses_no_layer():
    tail = nn.Sequential(nn.ReLU(), nn.Tanh(), nn.Sigmoid())[1:].append(nn.ELU())
    assert [type(layer) for layer in tail] == [nn.Tanh, nn.Sigmoid, nn.ELU]


@pytest.mark.parametrize("upper", [1e9, rl.inf])
@pytest.mark.slow_when_simulated
def test_a_truncated_normal_can_be_drawn_from_a_long_tail(upper):
    rl.manual_seed(0)
    drawn = nn.init.trunc_normal_(rl.empty(100), a=3.0, b=upper)
    assert drawn.min() >= 3 and abs(drawn.mean() - 3.283) < 0.1


def test_packing_refuses_a_length_beyond_the_input():
    with pytest.raises(RuntimeError, match="3 steps, not 4"):
        nn.utils.rnn.pack_padded_sequence(rl.ones(3, 2), [4, 1])


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM", "RNNCell", "GRUCell", "LSTMCell"])
@pytest.mark.parametrize("autocast", [False, True])
def test_default_states_follow_the_input_into_bfloat16(name, autocast, device):
    layer, x = getattr(nn, name)(3, 4), rl.randn(2, 3)
    expected = layer(x)[0]
    with rl.autocast(device.type, rl.bfloat16, enabled=autocast):
        output = (layer if autocast else layer.bfloat16())(x.bfloat16())[0]
    assert output.dtype == rl.bfloat16
    assert (output - expected).abs().max() < 0.03
