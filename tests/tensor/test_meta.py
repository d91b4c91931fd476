"""The meta device: tensors with shapes and no values."""

import copy
import gc
import pickle

import numpy as np
import pytest

import rushlight as rl
from checkpoint_samples import saved
from rushlight import nn
from rushlight.nn import functional as F


def meta(*shape, dtype=None):
    return rl.empty(shape, dtype=dtype, device="meta")


def facts(tensor):
    return type(tensor), tensor.device, tensor.dtype, tensor.shape, tensor.stride(), tensor.requires_grad


def network():
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4, momentum=None), nn.Dropout(), nn.Linear(4, 2))


MAKERS = [
    lambda: rl.tensor([]),
    lambda: rl.tensor(1.5),
    lambda: rl.tensor([rl.ones(()), rl.ones(())]),
    lambda: rl.as_tensor(np.ones(3)),
    lambda: rl.arange(5),
    lambda: rl.linspace(0, 1, 5),
    lambda: rl.eye(3),
    lambda: rl.full((2,), 7),
    lambda: rl.randn(2),
    lambda: rl.randint(5, (2,)),
    lambda: rl.randperm(4),
    lambda: rl.tril_indices(4, 3, -1),
    lambda: rl.triu_indices(3, 5, 1),
    lambda: rl.hann_window(4),
    lambda: nn.Parameter(),
]


@pytest.mark.parametrize("make", MAKERS)
def test_a_tensor_made_there_says_so(make):
    with rl.device("meta"):
        tensor = make()
    assert (tensor.is_meta, tensor.is_cpu, tensor.is_cuda, tensor.device) == (True, False, False, rl.device("meta"))
    assert (tensor.data_ptr(), tensor.get_device()) == (0, -1)
    assert facts(tensor)[2:] == facts(make())[2:]


def test_it_can_be_the_default_device():
    rl.set_default_device("meta")
    try:
        assert rl.get_default_device() == rl.device("meta") and rl.ones(2).is_meta
        assert rl.ones(2, device="cpu").add(1).tolist() == [2, 2]
    finally:
        rl.set_default_device(None)
    assert rl.ones(2).is_cpu


def test_the_older_constructors_keep_their_values():
    with rl.device("meta"):
        assert rl.Tensor([1, 2]).tolist() == rl.FloatTensor([1, 2]).tolist() == [1, 2]
        assert rl.Tensor(2, 3).is_cpu
    assert rl.Tensor(2, 3, device="meta").is_meta


def test_it_is_no_cpu_tensor_by_its_type():
    assert meta(2).type() == "torch.meta.FloatTensor"
    assert not isinstance(meta(2), rl.FloatTensor)


def test_a_trillion_elements_count_in_no_figure():
    gc.collect()
    before = rl.memory.stats()
    with rl.memory.no_leaks(), rl.device("meta"):
        layer = nn.Linear(10**6, 10**6)
        layer(rl.randn(10**6, 10**6)).softmax(1).sum().backward()
        rl.optim.AdamW(layer.parameters()).zero_grad(set_to_none=False)
    assert layer.weight.grad.shape == (10**6, 10**6)
    assert layer.weight.untyped_storage().nbytes() == 4 * 10**12
    after = rl.memory.stats()
    assert (after.live_bytes, after.live_tensors) == (before.live_bytes, before.live_tensors)
    with pytest.raises(NotImplementedError, match="meta"):
        layer.weight.tolist()


def test_nothing_is_drawn():
    own = rl.Generator()
    states = rl.get_rng_state(), own.get_state()
    with rl.device("meta"):
        network()(rl.randn(5, 3, generator=own))
        rl.distributions.Beta(rl.ones(2, requires_grad=True), 1.0).rsample().sum().backward()
    for initialise in (nn.init.trunc_normal_, nn.init.orthogonal_, nn.init.kaiming_normal_):
        assert initialise(meta(4, 4)).is_meta
    assert nn.init.sparse_(meta(4, 4), 0.5).is_meta and meta(4, 4).t().normal_().is_meta
    assert rl.equal(rl.get_rng_state(), states[0]) and rl.equal(own.get_state(), states[1])


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "NAdam", "RAdam", "Adagrad", "Adamax", "Adadelta", "RMSprop"])
def test_a_training_step_keeps_every_shape(name):
    def step(device):
        model = network().to(device)
        optimizer = getattr(rl.optim, name)(model.parameters(), lr=0.1)
        for _ in range(2):
            inputs, classes = rl.randn(5, 3, device=device), rl.zeros(5, dtype=rl.int64, device=device)
            with rl.autograd.set_detect_anomaly(True):
                F.cross_entropy(model(inputs), classes).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0, error_if_nonfinite=True)
            optimizer.step()
        state = [value for each in optimizer.state.values() for value in each.values() if rl.is_tensor(value)]
        assert all(value.device.type == device for value in state if value.ndim)
        return [facts(tensor)[2:] for tensor in (*model.parameters(), *(p.grad for p in model.parameters()), *state)]

    assert step("meta") == step("cpu")


def test_autocast_leaves_it_alone():
    with rl.autocast("cpu"):
        assert (meta(2, 2) @ meta(2, 2)).dtype == rl.float32
    assert not rl.amp.is_autocast_available("meta")


def test_a_model_built_there_takes_its_weights_by_assignment():
    source = network().eval()
    with rl.device("meta"):
        model = network().eval()
    model.load_state_dict(source.state_dict(), assign=True)
    assert all(type(p) is nn.Parameter and p.requires_grad and p.is_cpu for p in model.parameters())
    assert rl.equal(model(rl.ones(2, 3)), source(rl.ones(2, 3)))


def test_a_model_built_there_gets_memory_from_to_empty():
    source = network().eval()
    with rl.device("meta"):
        model = network().eval()
    assert model(meta(5, 3)).shape == (5, 2)
    with pytest.raises(NotImplementedError, match="to_empty"):
        model.cpu()
    model.to_empty(device="cpu").load_state_dict(source.state_dict())
    assert rl.equal(model(rl.ones(2, 3)), source(rl.ones(2, 3)))


def test_moving_a_model_keeps_attributes_gradients_and_ties():
    model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
    model[1].weight = model[0].weight
    model[0].bias.decays = False
    model(rl.ones(3)).sum().backward()
    original = model[0].weight
    model.to("meta")
    assert model[0].weight.is_meta and model[0].weight.grad.is_meta and model[0].bias.decays is False
    assert original.is_cpu
    assert model[1].weight is model[0].weight
    model.to_empty(device="cpu")
    assert model[1].weight is model[0].weight


def test_a_load_that_copies_nothing_is_not_silent():
    real, hollow = nn.Linear(2, 2), nn.Linear(2, 2, device="meta")
    with pytest.warns(UserWarning, match="assign=True"):
        hollow.load_state_dict(real.state_dict())
    with pytest.raises(RuntimeError, match="no values"):
        real.load_state_dict(hollow.state_dict())


def test_skip_init_skips_a_layers_own_draws():
    class Own(nn.Module):
        def __init__(self, device=None):
            super().__init__()
            self.weight = nn.Parameter(rl.randn(3, device=device))

    state = rl.get_rng_state()
    assert nn.utils.skip_init(Own).weight.is_cpu
    assert nn.utils.skip_init(nn.Linear, 2, 3, device="meta").weight.is_meta
    assert rl.equal(rl.get_rng_state(), state)
    with pytest.raises(RuntimeError, match="device argument"):
        nn.utils.skip_init(nn.Softmax)


def test_a_lazy_layer_learns_its_size_there():
    layer = nn.LazyLinear(2, device="meta")
    assert layer(meta(5, 7)).shape == (5, 2) and layer.weight.is_meta and layer.weight.shape == (2, 7)


REFUSED = [
    (RuntimeError, "x[0].item(); float(x[0]); int(x[0]); bool(x[0]); range(i[0]); x[i[0]]; rl.allclose(x, x)"),
    (RuntimeError, "rl.tensor([x[0], x[1]]); F.one_hot(i); i.repeat_interleave(i); rl.Generator('meta')"),
    (RuntimeError, "x + real; real.add_(x); real[i]; rl.cat([real, x]); setattr(real, 'data', x); x.pin_memory()"),
    (NotImplementedError, "x.tolist(); x.cpu(); x[:0].cpu(); real.copy_(x); x.numpy(force=True)"),
    (NotImplementedError, "x.nonzero(); x[x > 0]; x.masked_select(x > 0); x.unique(); i.unique(); i.bincount()"),
    (NotImplementedError, "rl.equal(x, x); x.to_sparse(); x.untyped_storage()[0]; x.share_memory_()"),
    (TypeError, "x.numpy(); np.asarray(x)"),
    (BufferError, "x.__dlpack__()"),
    (ValueError, "np.from_dlpack(x) if x.__dlpack_device__() else None"),
]


@pytest.mark.parametrize(("error", "code"), [(error, code) for error, line in REFUSED for code in line.split("; ")])
def test_what_needs_values_raises(error, code):
    real = rl.ones(2000)
    with pytest.raises(error, match="meta") as raised:
        eval(code, {"rl": rl, "F": F, "np": np, "x": meta(2000), "i": meta(2000, dtype=rl.int64), "real": real})
    assert raised.type is error
    assert real.eq(1).all()


def test_what_only_seems_to_need_values_runs():
    x, index = meta(4, 3), meta(4, dtype=rl.int64)
    assert x[rl.tensor([True, False, True, False])].shape == (2, 3)
    assert x.repeat_interleave(index, 0, output_size=9).shape == (9, 3)
    assert F.one_hot(index, 5).shape == (4, 5)
    assert (x * rl.tensor(2.0)).is_meta and x.copy_(rl.ones(3)).is_meta
    rl.testing.assert_close(x, x + 1)
    values = meta(2, 3).requires_grad_()
    x[index > 0] = values
    x.sum().backward()
    assert values.grad.shape == (2, 3)


def test_sparse_gradients_add_up():
    layer = nn.Embedding(6, 3, padding_idx=0, sparse=True, device="meta")
    for _ in range(2):
        layer(meta(4, dtype=rl.int64)).sum().backward()
    rl.optim.SGD(layer.parameters(), momentum=0.9).step()
    grad = layer.weight.grad
    assert grad.is_sparse and facts(grad.to_dense()) == facts(meta(6, 3))
    assert "values=tensor(..., size=" in repr(grad)
    with pytest.raises(NotImplementedError, match="meta"):
        rl.sparse_coo_tensor(meta(1, 2, dtype=rl.int64), meta(2), (5,)).coalesce()


def test_shapes_are_still_checked():
    with pytest.raises(RuntimeError, match=r"\[2, 3\]"):
        meta(2, 3) @ meta(2, 3)


def test_storages():
    x = meta(2, 3)
    storage = x.untyped_storage()
    assert (storage.device, storage.nbytes(), storage.data_ptr()) == (x.device, 24, 0)
    assert x[1].untyped_storage() is storage and meta(2, 3).untyped_storage() is not storage
    assert x[1].data_ptr() == 12
    assert meta(0).set_(storage).shape == (6,)
    assert storage.resize_(48).nbytes() == 48 and x.resize_(100).untyped_storage().nbytes() == 400
    assert rl.UntypedStorage(1 << 40, device="meta").nbytes() == 1 << 40


@pytest.mark.parametrize(
    ("tensor", "text"),
    [
        (meta(2, 3), "tensor(..., device='meta', size=(2, 3))"),
        (meta(), "tensor(..., device='meta', size=())"),
        (meta(0), "tensor(..., device='meta', size=(0,))"),
        (meta(3, dtype=rl.int64), "tensor(..., device='meta', size=(3,), dtype=torch.int64)"),
        (meta(2).requires_grad_() * 2, "tensor(..., device='meta', size=(2,), grad_fn=<MulBackward0>)"),
        (nn.Parameter(meta(2)), "Parameter containing:\ntensor(..., device='meta', size=(2,), requires_grad=True)"),
    ],
    ids=range(6),
)
def test_printing(tensor, text):
    assert repr(tensor) == f"{tensor}" == text


COPIES = {
    "deepcopy": copy.deepcopy,
    "pickle": lambda value: pickle.loads(pickle.dumps(value)),
    "save": lambda value: rl.load(saved(value)),
    "map_location": lambda value: rl.load(saved(value), map_location="cpu"),
}


@pytest.mark.parametrize("copied", COPIES.values(), ids=COPIES)
def test_copies_stay_there(copied):
    originals = [meta(10**6, 10**6).t(), meta(4, dtype=rl.int8)[::2], nn.Parameter(meta(2)), nn.Buffer(meta(3))]
    originals[0].note = "kept"
    copies = copied(originals)
    assert list(map(facts, copies)) == list(map(facts, originals))
    assert copies[0].note == "kept"


def test_a_checkpoint_loads_there_without_its_values(tmp_path):
    weights = {"a": rl.ones(300, 400).t(), "b": nn.Parameter(rl.ones(2))}
    file = saved(weights)
    before = rl.memory.stats().live_bytes
    rl.memory.reset_peak()
    loaded = rl.load(file, map_location="meta")
    assert rl.memory.stats().peak_bytes <= before
    assert [facts(tensor) for tensor in loaded.values()] == [
        (type(tensor), rl.device("meta"), *facts(tensor)[2:]) for tensor in weights.values()
    ]
    rl.safetensors.save_file(weights, tmp_path / "weights")
    assert facts(rl.safetensors.load_file(tmp_path / "weights", "meta")["a"]) == facts(meta(400, 300))
    with pytest.raises(NotImplementedError, match="meta"):
        rl.safetensors.save_file(loaded, tmp_path / "weights")


def test_a_checkpoint_keeps_its_values_under_a_default_of_meta():
    file, pickled = saved(rl.arange(3)), pickle.dumps(rl.arange(3))
    with rl.device("meta"):
        assert rl.load(file).tolist() == pickle.loads(pickled).tolist() == [0, 1, 2]


def test_checkpoints_cross_to_pytorch_and_back():
    torch = pytest.importorskip("torch")
    theirs = torch.load(saved(nn.Parameter(meta(2, 3).t())))
    assert (theirs.is_meta, theirs.stride(), type(theirs)) == (True, (1, 3), torch.nn.Parameter)
    assert facts(rl.load(saved(theirs, torch))) == facts(nn.Parameter(meta(2, 3).t()))
