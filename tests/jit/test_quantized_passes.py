"""The optimiser on quantised layers: the graph gives the same with each pass and without it."""

import json
from collections import Counter

import pytest

import rushlight as torch
from rushlight import nn
from rushlight.jit._optimize import optimized
from rushlight.nn import functional as F

pytestmark = pytest.mark.filterwarnings("ignore::rushlight.jit.TracerWarning")


def steps(model, name=None):
    return [step for step in json.loads(model._trace.native.source)["steps"] if name in (None, step["op"])]


def operations(model):
    return Counter(step["op"] for step in steps(model))


def results(model):
    return [step["results"][0][0] for step in steps(model, "graph.quantized_conv")]


def check(name, model, *shapes, precision="int8", dtype=torch.float32, tolerance=2e-3):
    """Calibrates and traces on the first shape, and runs on all. Gives the model without the pass and with it."""
    with torch.no_grad():
        example = torch.randn(shapes[0], dtype=dtype)
        model = torch.quantize(model.eval().to(dtype), precision, examples=[example])
        traced = torch.jit.trace(model, example, check_trace=False)
        forms = [optimized(traced, True, [name]), optimized(traced, True), optimized(traced, False)]
        for shape in shapes:
            # The second run of each size follows a plan.
            for x in (torch.randn(shape, dtype=dtype) / 2 for _ in range(2)):
                expected = model(x).float()
                for form in forms:
                    assert (form(x).float() - expected).norm() <= tolerance * expected.norm()
    return forms[:2]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


class Network(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def conv_norm(inputs, outputs, kernel, **options):
    norm = nn.BatchNorm2d(outputs)
    for tensor in (norm.weight.data, norm.bias.data, norm.running_mean, norm.running_var):
        tensor.uniform_(0.5, 1.5)
    norm.weight.data[0] *= -1
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, **options), norm)


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_a_linear_layer_takes_its_activation_and_residual(precision):
    model = Network(lambda x, up, down: x + down(F.gelu(up(x))), nn.Linear(40, 70), nn.Linear(70, 40))
    before, after = map(operations, check("quantized", model, (2, 5, 40), (1, 1, 40), (3, 9, 40), precision=precision))
    assert before["quantized_linear"] == 2 and before["gelu"] == before["add"] == 1
    assert after == {"graph.quantized_linear": 2, "contiguous": 1}


def test_layers_on_one_input_are_merged_by_whole_panels():
    layers = nn.Linear(40, 32), nn.Linear(40, 16, bias=False), nn.Linear(40, 48), nn.Linear(40, 20)
    model = Network(lambda x, *layers: torch.cat([layer(x).sin() for layer in layers], -1), *layers)
    before, after = map(operations, check("siblings", model, (3, 40), (11, 40), tolerance=1e-6))
    assert (before["graph.quantized_linear"], after["graph.quantized_linear"]) == (4, 2)


def test_batch_norm_moves_into_the_scales():
    before, after = map(operations, check("affine", conv_norm(8, 20, 3), (2, 8, 6, 5), (1, 8, 4, 9), tolerance=1e-5))
    assert before["batch_norm"] == 1 and after == {"graph.quantized_conv": 1, "contiguous": 1}


def residual_network():
    def function(x, stem, wide, depthwise, narrow, strided, skip, last):
        x = F.max_pool2d(F.relu(stem(x)), 3, 2, 1, ceil_mode=True)
        x = x + narrow(F.hardswish(depthwise(F.relu6(wide(x)))))
        return last(F.relu(strided(x) + skip(x))) * x.size(1)

    return Network(
        function,
        *(conv_norm(3, 24, 3), conv_norm(24, 40, 1), conv_norm(40, 40, 3, groups=40), conv_norm(40, 24, 1)),
        *(conv_norm(24, 21, 3, stride=2), conv_norm(24, 21, 1, stride=2), conv_norm(21, 16, 1)),
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_convolutions_hand_on_bytes(dtype):
    before, after = check("bytes", residual_network(), (4, 3, 16, 16), (1, 3, 9, 12), dtype=dtype, tolerance=0.03)
    name = str(dtype).removeprefix("torch.")
    assert results(before) == [name] * 7 and results(after) == ["uint8"] * 4 + [name, "uint8", name]
    assert operations(after)["graph.max_pool_bytes"] == 1 and "max_pool2d" not in operations(after)


def test_a_result_that_others_read_stays_in_floats():
    model = Network(lambda x, a, b: b(y := a(x)) * y.sin(), nn.Conv2d(8, 8, 1), nn.Conv2d(8, 8, 1))
    assert results(check("bytes", model, (2, 8, 5, 5))[1]) == ["float32"] * 2


def test_an_image_that_is_not_finite_shows_through_the_bytes():
    _, model = check("bytes", residual_network(), (3, 3, 12, 12), tolerance=0.03)
    for spoilt, bad in enumerate(["nan", "inf", "-inf"]):
        x = torch.randn(3, 3, 12, 12)
        x[spoilt, 1, 5, 5] = float(bad)
        assert model(x).isnan().flatten(1).float().mean(1).tolist() == [image == spoilt for image in range(3)]


def test_a_residual_that_turns_out_larger_takes_the_long_way():
    def function(x, a, b, c):
        return c(a(x[:, :, 1:]) + b(x[:, :, :2]))

    model = Network(function, *(nn.Conv2d(8, 8, (kernel, 1)) for kernel in (2, 2, 1)))
    check("bytes", model, (2, 8, 3, 4), (2, 8, 6, 4), tolerance=0.03)


def test_an_optimised_model_is_saved_at_its_small_size(tmp_path):
    model = nn.Sequential(residual_network(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 40))
    _, model = check("bytes", model, (2, 3, 12, 12), tolerance=0.03)
    torch.jit.save(model, tmp_path / "model.rlm")
    loaded, x = torch.jit.load(tmp_path / "model.rlm"), torch.randn(5, 3, 10, 14)
    assert torch.equal(loaded(x), model(x)) and loaded(x[:0]).shape == (0, 40)
    assert all(own.dim() <= 1 or not own.is_floating_point() for own in loaded._weights())
