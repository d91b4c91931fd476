"""`quantize`, `quantize_dynamic`, and what is done with their models."""

import copy
import io
import pickle

import pytest

import rushlight as rl
from rushlight import nn
from rushlight.ao.quantization import default_dynamic_qconfig, quantize_dynamic
from rushlight.nn import functional as F
from rushlight.quantization import QuantizedKernel, QuantizedMatrix, QuantizedWeight, error_report

LIMITS = {"int8": 0.02, "int4": 0.2}
TOKENS = rl.tensor([[1, 5, 9, 3, 49], [1, 7, 2, 8, 0]])


def distance(found, wanted):
    return ((found.float() - wanted.float()).norm() / wanted.float().norm()).item()


def quantized_names(model):
    return [name for name, layer in model.named_modules(remove_duplicate=False) if isinstance(layer, QuantizedWeight)]


def size(model):
    return sum(tensor.nbytes for tensor in (*model.parameters(), *model.buffers()))


class Conv1D(nn.Module):
    """As transformers has it."""

    def __init__(self, nf, nx):
        super().__init__()
        self.nf, self.weight, self.bias = nf, nn.Parameter(rl.randn(nx, nf) / nx**0.5), nn.Parameter(rl.randn(nf))

    def forward(self, x):
        return rl.addmm(self.bias, x.view(-1, x.size(-1)), self.weight).view(*x.shape[:-1], self.nf)


class Words(nn.Module):
    """Every way in which a model uses a matrix."""

    def __init__(self):
        super().__init__()
        self.table, self.places = nn.Embedding(50, 48, padding_idx=0), nn.Parameter(rl.randn(9, 48))
        self.attention = nn.MultiheadAttention(48, 2, batch_first=True)
        self.up, self.down, self.bare = nn.Linear(48, 70), Conv1D(48, 70), nn.Parameter(rl.randn(48, 48) / 7)
        self.norm, self.head = nn.LayerNorm(48), nn.Linear(48, 50, bias=False)
        self.head.weight = self.table.weight

    def forward(self, tokens):
        x = self.table(tokens) + self.places[: tokens.size(1)]
        x = x + self.attention(x, x, x)[0] + self.attention(x, 2 * x, x)[0]
        x = self.norm(x + F.linear(self.down(F.gelu(self.up(x))), self.bare))
        return self.head(x) + F.linear(x, self.table.weight) + x @ self.table.weight.T


def images():
    stem = [nn.Conv2d(3, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 16, 3, padding=1, groups=16)]
    return nn.Sequential(*stem, nn.Conv2d(16, 8, 1), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(32, 10)).eval()


@pytest.mark.parametrize("precision", LIMITS)
def test_every_use_of_a_matrix_runs_on_the_integers(precision, monkeypatch):
    model = Words().eval()
    small = rl.quantize(model, precision)
    layers = ["table", "attention.out_proj", "up", "down", "head"]
    assert set(quantized_names(small)) == {"bare", "attention.in_proj_weight", *(f"{name}.weight" for name in layers)}
    assert small.head.weight is small.table.weight and isinstance(small.up, nn.Linear)
    assert (small.table.weight.bits, small.up.weight.bits) == (8, int(precision[3]))
    monkeypatch.delattr(QuantizedMatrix, "dequantize")
    assert 0 < distance(small(TOKENS), model(TOKENS)) < LIMITS[precision]


@pytest.mark.parametrize("columns", [1, 31, 64, 100])
def test_rounding_keeps_small_groups_beside_outliers_and_rows_of_zeros(columns):
    weight = rl.randn(37, columns)
    weight[:, 0] *= 30
    weight[3] = 0
    for bits, limit in {8: 0.01, 4: 0.12}.items():
        found = QuantizedMatrix(weight, bits).dequantize()
        assert distance(found, weight) < limit * 1.5 and not found[3].any()
        assert columns <= 32 or distance(found[:, 32:], weight[:, 32:]) < limit


def test_the_search_beats_plain_rounding_and_examples_beat_the_search():
    layer, x = nn.Linear(256, 600, bias=False).requires_grad_(False), rl.randn(64, 256)
    groups = layer.weight.normal_().view(-1, 32)
    steps = groups.gather(1, groups.abs().argmax(1, keepdim=True)) / -8
    plain = ((groups / steps).round().clamp(-8, 7) * steps).view(600, 256)
    searched = rl.quantize(layer, "int4")
    assert distance(searched.weight.dequantize(), layer.weight) < 0.96 * distance(plain, layer.weight)
    x[:, ::32] *= 10
    assert distance(rl.quantize(layer, "int4", x[:32])(x[32:]), layer(x[32:])) < 0.8 * distance(
        searched(x[32:]), layer(x[32:])
    )


def test_random_tokens_find_a_language_models_large_channels():
    model = nn.Sequential(nn.Embedding(100, 256), nn.Linear(256, 64)).requires_grad_(False)
    model[0].weight[:, ::32] *= 10
    state, x = rl.get_rng_state(), model[0].weight
    guessed, blind = rl.quantize(model, "int4")[1], rl.quantize(model[1], "int4")
    assert distance(guessed(x), model[1](x)) < 0.8 * distance(blind(x), model[1](x))
    assert rl.equal(state, rl.get_rng_state())
    assert rl.equal(rl.quantize(nn.ModuleList(model), "int4")[1](x), blind(x))  # it cannot be called


def test_the_filter_leaves_layers_and_their_ties_alone_and_mixes_precisions():
    model = Words().eval()
    small = rl.quantize(model, "int4", filter=lambda name, layer: name in ("table", "down"))
    assert quantized_names(small) == ["down.weight"] and small.head.weight is small.table.weight
    assert rl.equal(small.head.weight, model.head.weight) and small.head.weight is not model.head.weight
    mixed = rl.quantize(small, "int8")
    assert (mixed.down.weight.bits, mixed.up.weight.bits) == (4, 8)
    with pytest.warns(UserWarning, match="no layer"):
        rl.quantize(model, "int8", filter=lambda name, layer: False)


def test_examples_find_a_weight_that_reading_the_source_does_not():
    class Hidden(nn.Module):
        def __init__(self):
            super().__init__()
            self.own, self.shift = nn.ParameterList([rl.randn(8, 8)]), nn.Parameter(rl.randn(1, 8))

        def forward(self, x):
            return F.linear(x + self.shift, self.own[0])

    model, x = Hidden(), rl.randn(4, 8)
    small = rl.quantize(model, "int8", [{"x": x}])
    assert quantized_names(small) == ["own.0"] and distance(small(x), model(x)) < 0.02


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda: nn.Conv2d(8, 6, 3, 2, 1), (2, 8, 9, 7)),
        (lambda: nn.Conv2d(6, 4, (2, 3), padding="same", dilation=(1, 2), groups=2), (6, 9, 7)),
        (lambda: nn.Conv2d(3, 5, 3, padding=1, padding_mode="reflect", bias=False), (2, 3, 5, 5)),
        (lambda: nn.Conv1d(4, 4, 4, padding="same", groups=4), (2, 4, 11)),
        (lambda: nn.Conv1d(5, 3, 3, 2, 2, 2), (5, 11)),
    ],
)
def test_convolutions(layer, shape):
    layer, x = layer(), rl.randn(shape)
    small = rl.quantize(layer, "int4", [x[..., :5], x])
    assert isinstance(small.weight, QuantizedKernel) and small(x).shape == layer(x).shape
    assert 1e-3 < distance(small(x), layer(x)) < 0.03 and distance(small.weight.dequantize(), layer.weight) < 0.03
    assert 1e-3 < error_report(layer, small, x)[""] < 0.03


def test_the_original_is_left_as_it_was():
    model, x = images().train(), rl.randn(4, 3, 9, 9)
    before = copy.deepcopy(model.state_dict())
    small = rl.quantize(model, "int8", x)
    assert len(quantized_names(small)) == 4 and quantized_names(rl.quantize(model, "int8")) == ["7.weight"]
    small(x).sum().backward()
    rl.optim.SGD(small.parameters(), 1.0).step()
    small.half()
    with pytest.raises(RuntimeError, match="channels"):
        rl.quantize(model, "int8", [x, x[:, :2]])
    assert all(layer.training for layer in model.modules()) and type(model[7]) is nn.Linear
    rl.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_no_float_copy_is_made():
    model = nn.Sequential(nn.Linear(1024, 4096, bias=False))
    for precision in LIMITS:
        rl.memory.reset_peak()
        before = rl.memory.stats().live_bytes
        rl.quantize(model, precision, rl.randn(2, 1024))
        assert rl.memory.stats().peak_bytes - before < 0.7 * size(model)


def test_the_report_names_the_worst_layer_first():
    model = Words().eval()
    small = rl.quantize(rl.quantize(model, "int4", filter=lambda name, layer: name == "up"), "int8")
    report = error_report(model, small, [TOKENS])
    assert set(report) == {"", "table", "attention", "attention.out_proj", "up", "down"}
    first, second, *_ = report.values()
    assert 0.03 < report["up"] == first < 0.15 and 0 < min(report.values()) <= second < 0.015
    assert str(report).splitlines()[1].split() == ["up", f"{first:.2%}"]
    with pytest.raises(ValueError, match="only the second has"):
        error_report(small, small, [TOKENS])


@pytest.mark.parametrize(("make", "x"), [(Words, TOKENS), (images, rl.linspace(-2, 2, 486).view(2, 3, 9, 9))])
def test_every_way_to_copy_and_save(make, x, tmp_path):
    small = rl.quantize(make().eval(), "int4", x)
    wanted, file = small(x), io.BytesIO()
    rl.save(small, file)
    copies = [copy.deepcopy(small), pickle.loads(pickle.dumps(small))]
    copies.append(rl.load(io.BytesIO(file.getvalue()), weights_only=False))

    rl.save(small.state_dict(), tmp_path / "a.pt")
    copies.append(rl.quantize(make().eval(), "int4", x))
    copies[-1].load_state_dict(rl.load(tmp_path / "a.pt"))
    rl.safetensors.save_model(small, tmp_path / "a.safetensors")
    with rl.device("meta"):
        copies.append(rl.quantize(make().eval(), "int4", x.to("meta")).to_empty(device="cpu"))
    rl.safetensors.load_model(copies[-1], tmp_path / "a.safetensors")
    with pytest.raises(RuntimeError, match="size mismatch"):
        rl.quantize(make(), "int8", x).load_state_dict(small.state_dict())

    rl.jit.trace(small, x[:1]).save(tmp_path / "a.rlm")
    copies.append(rl.jit.load(tmp_path / "a.rlm"))
    assert all(rl.equal(each(x), wanted) and size(each) == size(small) for each in copies)
    assert rl.equal(copies[-1](x[..., :4]), small(x[..., :4]))


def test_files_are_small(tmp_path):
    model = nn.Sequential(nn.Linear(512, 512), nn.Linear(512, 512))
    for precision, share in {"int8": 0.27, "int4": 0.15}.items():
        small = rl.quantize(model, precision)
        rl.save(small.state_dict(), tmp_path / "a")
        rl.jit.trace(small, rl.ones(1, 512)).save(tmp_path / "b")
        assert all((tmp_path / name).stat().st_size < share * size(model) for name in "ab")


def test_a_cast_changes_the_dtype_and_leaves_the_scales():
    model = Words().eval()
    small = rl.quantize(model, "int8")
    scales = small.up.weight.scales
    assert small.table.weight.half().dtype == rl.float16 and small.table.weight.dtype == rl.float32
    for cast in (lambda: small.to(rl.bfloat16, memory_format=rl.channels_last), lambda: small.type(rl.bfloat16)):
        assert cast()(TOKENS).dtype == small.up.weight.dtype == rl.bfloat16 and small.up.weight.scales is scales
    assert distance(small(TOKENS), model(TOKENS)) < 0.03
    assert distance(rl.quantize(model.bfloat16(), "int8")(TOKENS), model(TOKENS)) < 0.03
    assert small.to("meta").up.weight.is_meta and small(TOKENS.to("meta")).shape == (2, 5, 50)


@pytest.mark.any_device
def test_it_is_quantised_on_the_models_device_and_moves():
    for model, x in ((Words().eval(), rl.tensor(TOKENS.tolist())), (images(), rl.randn(2, 3, 9, 9))):
        small, wanted = rl.quantize(model, "int4", x), model(x)
        assert distance(small(x), wanted) < 0.2 and distance(small.cpu()(x.cpu()), wanted.cpu()) < 0.2


def test_other_functions_see_the_values_and_writes_are_refused():
    layer = rl.quantize(nn.Linear(5, 3), "int8")
    weight, values = layer.weight, layer.weight.dequantize()
    assert (weight.shape, weight.size(1), weight.ndim, weight.numel(), len(weight)) == ((3, 5), 5, 2, 15, 3)
    assert weight.device == values.device and not weight.requires_grad and "int8" in repr(layer)
    uses = [rl.tanh, lambda w: w[1:] * 2, lambda w: 1 - w, lambda w: values + w, lambda w: rl.cat([w, w]), sum]
    uses += [lambda w: w.norm(dim=1), lambda w: w.double(), lambda w: w @ values.T, lambda w: w.t().chunk(2)[1]]
    assert all(rl.equal(use(weight), use(values)) for use in uses)
    writes = [lambda: weight.data.add_(1), layer.reset_parameters, lambda: rl.add(values, 1, out=weight)]
    writes += [lambda: weight.__setitem__(0, 1), lambda: setattr(weight, "data", values), lambda: weight.__imul__(2)]
    for write in writes:
        with pytest.raises(RuntimeError, match="cannot be changed"):
            write()
    layer.weight = nn.Parameter(values)
    assert rl.equal(layer(values), F.linear(values, values, layer.bias))


def test_an_adapter_learns_through_frozen_layers():
    model = nn.Sequential(nn.Linear(32, 64), nn.Tanh(), nn.Linear(64, 8))
    small, x = rl.quantize(model, "int8").requires_grad_(False), rl.randn(64, 32, requires_grad=True)
    assert distance(*(rl.autograd.grad(each(x).square().sum(), x)[0] for each in (small, model))) < 0.03
    adapter, wanted = nn.Sequential(nn.Linear(32, 4), nn.Linear(4, 32)), model(x + 1).detach()
    optimizer, losses = rl.optim.Adam(adapter.parameters(), 0.03), []
    for _ in range(30):
        optimizer.zero_grad()
        (loss := F.mse_loss(small(x + adapter(x)), wanted)).backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < 0.2 * losses[0]


def spoiled(value):
    layer = nn.Linear(4, 4)
    layer.weight.data[2, 1] = value
    return layer


class Masked(nn.Conv2d):
    def forward(self, x):
        self.weight.data[0] = 0
        return super().forward(x)


@pytest.mark.parametrize(
    ("layer", "examples", "complaint"),
    [
        (lambda: spoiled(rl.nan), None, r"0.weight .* 1 of its values are not finite, the first at \[2, 1\]"),
        (lambda: spoiled(-rl.inf), rl.ones(1, 4), "0.weight .* not finite"),
        (lambda: nn.Linear(4, 4).double(), None, "0.weight .* torch.float64"),
        (lambda: nn.LazyLinear(4), None, "0.weight .* no shape yet"),
        (lambda: nn.Embedding(4, 4, max_norm=1), None, r"'0' \(Embedding\) .* max_norm"),
        (lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4, 4)), None, "'0' .* parametrization"),
        (lambda: rl.jit.trace(nn.Linear(4, 4), rl.ones(4)), None, "traced model"),
        (lambda: nn.Conv2d(1, 1, 1), rl.full((1, 1, 2, 2), rl.inf), "0.weight .* an input that is not finite"),
        (lambda: nn.Conv2d(1, 1, 257), rl.ones(1, 257, 257), "0.weight .* over 65536"),
        (lambda: Masked(1, 2, 1), rl.ones(1, 1, 2, 2), "writes to 0.weight"),
        (lambda: nn.Linear(4, 4), [], "examples is empty"),
    ],
)
def test_what_cannot_be_quantised_is_named(layer, examples, complaint):
    with pytest.raises(ValueError, match=complaint):
        rl.quantize(nn.Sequential(layer()), "int8", examples)


def test_wrong_arguments():
    layer = nn.Linear(4, 4)
    for error, call in [
        (ValueError, lambda: rl.quantize(layer, "int3")),
        (TypeError, lambda: rl.quantize(layer.weight, "int8")),
        (TypeError, lambda: rl.quantize(layer, "int8", 3)),
        (TypeError, lambda: rl.quantize(layer, "int8", filter=["weight"])),
        (ValueError, lambda: quantize_dynamic(layer, dtype=rl.int8)),
        (TypeError, lambda: quantize_dynamic(layer, {nn.Linear: "fast"})),
        (NotImplementedError, lambda: quantize_dynamic(layer, dtype=rl.float16)),
    ]:
        with pytest.raises(error, match=r"quantize|examples"):
            call()


def test_quantize_dynamic_chooses_layers_as_pytorch_does():
    model = Words()
    for spec, dtype, names in [
        (None, rl.qint8, ["up.weight", "head.weight"]),
        ({"up"}, rl.qint8, ["up.weight"]),
        ({"": default_dynamic_qconfig, "up": None}, rl.qint8, ["head.weight"]),
        (None, rl.quint8, ["table.weight"]),
    ]:
        small = quantize_dynamic(model, spec, dtype)
        assert quantized_names(small) == names and not small.training and model.training
        assert distance(small(TOKENS), model(TOKENS)) < 0.02
    assert rl.quantization.quantize_dynamic(model, {nn.Linear}, inplace=True) is model and quantized_names(model)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.LSTMCell])
def test_quantize_dynamic_stores_recurrent_layers_small(kind):
    layer, x = kind(64, 64), rl.randn(5, 64)
    small = copy.deepcopy(quantize_dynamic(layer))
    assert size(small) < 0.3 * size(layer) and distance(small(x)[0], layer(x)[0]) < 0.02
