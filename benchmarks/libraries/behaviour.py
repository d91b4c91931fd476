"""Behaviour that libraries and scripts lean on. Each value is a result, or the name of the exception."""

import copy
import json
import pickle
import warnings

import torch
from torch import nn

warnings.simplefilter("ignore")
results = {}


def case(function):
    torch.manual_seed(0)
    try:
        results[function.__name__] = function()
    except Exception as error:
        results[function.__name__] = f"raises {type(error).__name__}"


@case
def parameter_to_device_is_trained():
    model = nn.Linear(2, 2)
    model.scale = nn.Parameter(torch.ones(2)).to("cpu")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    (model(torch.ones(2)) * model.scale).sum().backward()
    optimizer.step()
    return [list(model.state_dict()), [round(v, 4) for v in model.scale.tolist()]]


@case
def tied_weight_through_to():
    model = nn.Sequential(nn.Embedding(4, 2), nn.Linear(2, 4))
    model[1].weight = model[0].weight.to("cpu")
    return len(list(model.parameters()))


@case
def attribute_survives_to():
    p = nn.Parameter(torch.ones(2))
    p._no_weight_decay = True
    return getattr(p.to(torch.float32), "_no_weight_decay", False)


@case
def subclass_survives_an_operation():
    class Tagged(torch.Tensor):
        pass

    return type(torch.Tensor._make_subclass(Tagged, torch.ones(2)) + 1).__name__


@case
def torch_function_on_a_subclass_is_obeyed():
    class Halved(torch.Tensor):  # stored at half its value, as a quantised weight is stored scaled
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return func(*(torch.full((1, 2), 2.0) if isinstance(a, cls) else a for a in args), **(kwargs or {}))

    return nn.functional.linear(torch.ones(2), torch.Tensor._make_subclass(Halved, torch.ones(1, 2))).item()


@case
def torch_function_on_another_class_is_obeyed():
    class Lazy:
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return "dispatched"

    return torch.matmul(Lazy(), torch.ones(2))


@case
def meta_block():
    with torch.device("meta"):
        return nn.Linear(2, 2).weight.device.type


@case
def type_names():
    return [str(type(torch.ones(1))), nn.Linear.__module__]


@case
def pickles_name_torch():
    return b"rushlight" not in pickle.dumps([nn.Tanh, torch.float32, torch.device("cpu"), torch.ones(1)])


@case
def forward_hook_on_own_method_survives_deepcopy():
    class Net(nn.Linear):
        def __init__(self):
            super().__init__(1, 1)
            self.gain = 1.0
            self.register_forward_hook(self.scaled)

        def scaled(self, module, args, out):
            return out * 0 + self.gain

    twin = copy.deepcopy(Net())
    twin.gain = 5.0
    return twin(torch.ones(1)).item()


@case
def init_functions_can_be_patched():  # how transformers and diffusers skip initialisation
    seen, old = [], nn.init.kaiming_uniform_
    nn.init.kaiming_uniform_ = lambda *a, **k: seen.append(1)
    try:
        nn.Linear(2, 2), nn.Conv2d(1, 1, 1)
    finally:
        nn.init.kaiming_uniform_ = old
    return len(seen)


@case
def register_parameter_can_be_patched():  # how accelerate.init_empty_weights works
    seen, old = [], nn.Module.register_parameter
    nn.Module.register_parameter = lambda m, name, p: (seen.append(name), old(m, name, p))[1]
    try:
        nn.Linear(2, 2)
    finally:
        nn.Module.register_parameter = old
    return seen


@case
def overridden_register_buffer_is_used():
    class Net(nn.Module):
        def register_buffer(self, name, tensor, persistent=True):
            super().register_buffer(name, tensor * 2, persistent)

    net = Net()
    net.b = nn.Buffer(torch.ones(1))
    return net.b.item()


@case
def subclass_getattr_sees_members():  # how wrappers in peft redirect `weight`
    class Wrapper(nn.Linear):
        def __getattr__(self, name):
            value = super().__getattr__(name)
            return value * 0 + 7 if name == "bias" else value

    return Wrapper(1, 1).bias.item() == 7


@case
def tensors_in_vars_of_a_module():
    return [k for k, v in vars(nn.BatchNorm1d(2)).items() if isinstance(v, torch.Tensor)]


@case
def functional_can_be_patched():  # how FLOP counters and quantisers hook layers
    old = nn.functional.linear
    nn.functional.linear = lambda *a, **k: "patched"
    try:
        return nn.Linear(1, 1)(torch.ones(1)) == "patched"
    finally:
        nn.functional.linear = old


@case
def module_float_calls_an_overridden_to():
    class Net(nn.Linear):
        calls = 0

        def to(self, *args, **kwargs):
            self.calls += 1
            return super().to(*args, **kwargs)

    return Net(1, 1).cpu().float().calls


@case
def trunc_normal():
    return [round(v, 4) for v in nn.init.trunc_normal_(torch.empty(3), std=0.02).tolist()]


@case
def multinomial():
    return (
        torch.multinomial(torch.rand(2, 50), 1).flatten().tolist() + torch.multinomial(torch.rand(50), 3, True).tolist()
    )


@case
def fully_masked_attention_row():
    q = torch.ones(1, 1, 2, 2)
    return (
        nn.functional.scaled_dot_product_attention(q, q, q, torch.tensor([[False, False], [True, True]]))
        .flatten()
        .tolist()
    )


print(json.dumps(results, default=str))
