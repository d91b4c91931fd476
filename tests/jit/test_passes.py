"""Each pass of the optimiser: the graph gives the same with it and without it, and it changes what it should."""

import json
import math
from collections import Counter
from pathlib import Path

import pytest

import rushlight as torch
from rushlight import _C, nn
from rushlight.jit._optimize import optimized
from rushlight.nn import functional as F

pytestmark = pytest.mark.filterwarnings("ignore::rushlight.jit.TracerWarning")


def steps(model):
    return json.loads(model._trace.native.source)["steps"]


def operations(model):
    return Counter(step["op"] + "_" * step.get("copy_back", 0) for step in steps(model))


def weight(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed + sum(shape))) / math.sqrt(shape[-1])


def check(name, function, *shapes, dtype=torch.float32, tolerance=2e-5):
    """Traces on the first shape, and runs on all. Gives the operations without the pass and with it."""
    torch.manual_seed(0)
    with torch.no_grad():
        traced = torch.jit.trace(function, torch.randn(shapes[0], dtype=dtype), check_trace=False)
        models = [optimized(traced, True, [name]), optimized(traced, True), optimized(traced, False)]
        for shape in shapes:
            # The second run of each size follows a plan.
            for x in (torch.randn(shape, dtype=dtype) for _ in range(2)):
                expected = function(x.clone())
                for model in models:
                    torch.testing.assert_close(model(x.clone()), expected, atol=tolerance, rtol=tolerance)
    return operations(models[0]), operations(models[1])


def trained_norm(channels, kind=nn.BatchNorm2d, **options):
    norm = kind(channels, **options)
    with torch.no_grad():
        for number, tensor in enumerate([*norm.parameters(), norm.running_mean, norm.running_var]):
            tensor.copy_(weight(channels, seed=number).abs() + 0.5)
    return norm.eval().requires_grad_(False)


def test_writes_that_nobody_else_sees_get_results_of_their_own():
    def function(x):
        y = x * 2
        y += x
        F.hardswish(F.relu6(y, inplace=True), inplace=True)
        return y.clamp_(max=1).mul_(x.size(0)).sigmoid_()

    before, after = check("writes", function, (3, 5), (2, 7))
    assert {"add_", "hardtanh_", "write_back", "clamp_", "mul_", "sigmoid_"} <= set(before)
    assert not [name for name in after if name.endswith("_") or name == "write_back"]


SQUARE = weight(4, 4)


def through_a_view(x):
    y = x * 2
    y[:, 1:].relu_()
    return y


def under_a_view(x):
    y = x * 2
    view = y.t()
    y.relu_()
    return view + 1


def to_the_input(x):
    before = x + 1
    x.relu_()
    return before, x + 1


def to_what_may_be_a_copy(x):
    y = x * 2
    y.t().reshape(-1).relu_()
    y.reshape(-1).neg_()
    return y


def with_promotion(x):
    y = (x * 2).half()
    y += x
    return y


def between_a_product_and_its_sum(x):
    y = x * 2
    product = F.linear(y, SQUARE)
    y[0] = 1
    return product + y


@pytest.mark.parametrize(
    "function",
    [through_a_view, under_a_view, to_the_input, to_what_may_be_a_copy, with_promotion, between_a_product_and_its_sum],
)
def test_writes_that_another_tensor_could_see_stay(function):
    _, after = check("writes", function, (3, 4), (1, 4))
    assert [name for name in after if name.endswith("_")]


def test_an_optimised_model_still_writes_to_its_input():
    model = torch.jit.optimize_for_inference(torch.jit.trace(to_the_input, torch.randn(3, 4)))
    for _ in range(2):
        x = -torch.ones(3, 4)
        model(x)
        assert not x.any()


def test_a_layout_that_a_step_reads_is_kept():
    filters = weight(4, 3, 3, 3)

    def function(x):
        return F.conv2d(x, filters).relu().as_strided((5,), (2,))

    _, after = check("layers", function, (2, 3, 6, 6), (1, 3, 7, 5))
    assert after["conv2d"] == 1


def test_autocast_converts_weights_once():
    matrix = weight(8, 6)

    def function(x):
        with torch.autocast("cpu", torch.bfloat16):
            return F.linear(x, matrix).relu()

    before, after = check("autocast", function, (3, 6), (9, 6), tolerance=2e-2)
    assert (before["graph.linear"], after["graph.linear"], after["to"]) == (0, 1, 1)


def test_views_take_any_layout():
    filters = weight(4, 3, 3, 3)

    def function(x):
        y = F.dropout(x.relu().float(), 0.5, training=False).contiguous()
        return y.view(y.size(0), -1) + 1

    before, after = check("views", function, (2, 3, 6, 6), (1, 3, 7, 5))
    assert {"view", "dropout", "to"} <= set(before) and not {"view", "dropout", "to"} & set(after)
    model = torch.jit.trace(lambda x: F.conv2d(x, filters).view(x.size(0), -1), torch.randn(2, 3, 5, 5))
    assert operations(optimized(model, True))["graph.conv"] == 1


def test_repeated_steps_run_once_but_outputs_stay_apart():
    before, after = check("repeats", lambda x: x.exp() * x.exp(), (3,), (4,))
    assert (before["exp"], after["exp"]) == (2, 1)
    model = torch.jit.optimize_for_inference(torch.jit.trace(lambda x: (x + 1, x + 1), torch.zeros(3)))
    for _ in range(2):
        first, second = model(torch.zeros(3))
        first.zero_()
        assert second.tolist() == [1, 1, 1]


def test_constants_are_folded_unless_they_grow():
    vector = weight(600)

    def function(x):
        return x * vector.exp().sum() + (vector[:, None] * vector)[: x.size(0), 0]

    before, after = check("constants", function, (3,), (4,))
    assert before["exp"] == 1 and not after["exp"] and after["mul"] == 2


def test_a_product_with_a_constant_is_a_linear_layer():
    matrix, bias = weight(6, 5), weight(5)
    before, after = check("products", lambda x: x @ matrix + bias, (2, 3, 6), (1, 7, 6))
    assert before["matmul"] == 1 and set(after) == {"graph.linear", "contiguous"}


ROOT = math.sqrt(2 / math.pi)


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda x: x * torch.sigmoid(x), "silu"),
        (lambda x: x * 0.5 * (1.0 + torch.erf(x / math.sqrt(2.0))), "gelu"),
        (lambda x: 0.5 * x * (1.0 + torch.tanh(ROOT * (x + 0.044715 * torch.pow(x, 3.0)))), "gelu"),
        (lambda x: 0.5 * x * (1.0 + torch.tanh(x * 0.7978845608 * (1.0 + 0.044715 * x * x))), "gelu"),
        (lambda x: x * F.relu6(x + 3) / 6, "hardswish"),
        (lambda x: F.hardsigmoid(x) * x, "hardswish"),
        (lambda x: x * torch.sigmoid(1.702 * x), None),
        (lambda x: x * 0.5 * (1.0 + torch.erf(x / 1.4)), None),
        (lambda x: x * torch.sigmoid(x.flip(0)), None),
    ],
)
def test_activations_are_recognised(function, name):
    before, after = check("activations", lambda x: function(x * 3), (3, 5), (2, 4))
    assert after == ({"mul": 1, name: 1, "contiguous": 1} if name else before)


SCALE, SHIFT = weight(6) + 1, weight(6, seed=1)


def rms(x):
    wide = x.float()
    return SCALE.to(x.dtype) * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-5)).to(x.dtype)


def by_squares(x):
    mean = x.mean(-1, keepdim=True)
    return SCALE * ((x - mean) / torch.sqrt((x - mean).pow(2).mean(-1, keepdim=True) + 1e-5)) + SHIFT


def by_variance(x, unbiased=False):
    return (x - x.mean(2, keepdim=True)) * (x.var(2, keepdim=True, unbiased=unbiased) + 1e-3).rsqrt()


@pytest.mark.parametrize(
    ("function", "dtype", "name"),
    [
        (rms, torch.float32, "rms_norm"),
        (rms, torch.bfloat16, "rms_norm"),
        (by_squares, torch.float32, "layer_norm"),
        (by_variance, torch.float32, "layer_norm"),
        (lambda x: by_variance(x, unbiased=True), torch.float32, None),
        (lambda x: x * torch.rsqrt(x.pow(2).mean(1, keepdim=True) + 1e-5), torch.float32, None),
    ],
)
def test_norms_are_recognised(function, dtype, name):
    tolerance = 2e-5 if dtype == torch.float32 else 2e-2
    before, after = check("norms", function, (2, 3, 6), (4, 1, 6), dtype=dtype, tolerance=tolerance)
    assert after == ({"graph.size": 1, name: 1, "contiguous": 1} if name else before)


def causal(x):
    return torch.ones(x.size(-2), x.size(-2), dtype=torch.bool).tril()


@pytest.mark.parametrize(
    ("mask", "is_fused"),
    [
        (lambda scores, x: scores, True),
        (lambda scores, x: scores + x[..., :1].mT, True),
        (lambda scores, x: scores.masked_fill(~causal(x), -math.inf), True),
        # The first row sees no key, and so all of them equally.
        (lambda scores, x: (scores + x[..., :1]).masked_fill(causal(x).mT, -1e9), True),
        (lambda scores, x: torch.where(causal(x), scores, torch.finfo(x.dtype).min), True),
        (lambda scores, x: scores.masked_fill(causal(x), -1.0), False),
        (lambda scores, x: (scores + x[..., :1].mT) * 2, False),
    ],
)
def test_attention_is_recognised(mask, is_fused):
    def function(x):
        q, k, v = x * 2, x.flip(-1), x[..., 1:] + 1
        weights = mask(q @ k.transpose(-2, -1) / math.sqrt(8), x).softmax(-1)
        return (F.dropout(weights, 0.1, training=False) @ v).view(-1)

    before, after = check("attention", function, (2, 3, 5, 8), (1, 2, 9, 8))
    assert before["softmax"] == 1 and after["scaled_dot_product_attention"] == is_fused != after["softmax"]


def test_attention_whose_weights_are_returned_stays():
    def function(x):
        weights = (x @ x.mT).softmax(-1)
        return weights @ x, weights

    assert check("attention", function, (2, 5, 4))[1]["softmax"] == 1


@pytest.mark.parametrize("affine", [True, False])
def test_batch_norm_and_scales_move_into_the_layer(affine):
    filters, norm, by_channel = weight(4, 3, 3, 3), trained_norm(4, affine=affine), weight(4, 1, 1)

    def function(x):
        return norm(F.conv2d(x, filters)) * by_channel / 2 - by_channel

    before, after = check("affine", function, (2, 3, 6, 6), (1, 3, 7, 5))
    assert before["batch_norm"] == 1 and after == {"graph.conv": 1, "contiguous": 1}


def test_batch_norm_over_another_dimension_stays():
    matrix, norm = weight(4, 4), trained_norm(4, nn.BatchNorm1d)
    assert not check("affine", lambda x: norm(F.linear(x, matrix)), (3, 4))[1]["batch_norm"]
    assert check("affine", lambda x: norm(F.linear(x, matrix)), (3, 4, 4))[1]["batch_norm"] == 1
    assert check("affine", lambda x: F.linear(x, matrix) * matrix[:, :1], (4, 4))[1]["mul"] == 1


def test_a_layer_with_a_second_reader_keeps_its_result():
    filters, norm = weight(4, 3, 1, 1), trained_norm(4)

    def function(x):
        y = F.conv2d(x, filters)
        return norm(y), y.relu(), y + y

    assert {"batch_norm", "relu", "add"} <= set(check("affine", function, (2, 3, 4, 4))[1])


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.1), (torch.float16, 0.02)])
@pytest.mark.parametrize(
    ("layer", "shapes"),
    [
        (lambda: nn.Linear(6, 19), [(2, 3, 6), (1, 1, 6), (0, 2, 6)]),
        (lambda: nn.Conv1d(4, 6, 3, 2, 1, groups=2), [(2, 4, 9), (1, 4, 1), (0, 4, 5)]),
        (lambda: nn.Conv2d(4, 5, (3, 5), padding="same", dilation=(2, 1)), [(2, 4, 9, 6), (1, 4, 1, 1)]),
        (lambda: nn.Conv2d(4, 4, 3, padding="valid", groups=4, bias=False), [(2, 4, 9, 6), (1, 4, 3, 3)]),
        (lambda: nn.Conv2d(1, 1, 1, (2, 1)), [(2, 1, 9, 6), (3, 1, 1, 4)]),
    ],
)
def test_layers_are_packed(layer, shapes, dtype, tolerance):
    torch.manual_seed(0)
    before, after = check("layers", layer().to(dtype).eval(), *shapes, dtype=dtype, tolerance=tolerance)
    assert not before["graph.linear"] + before["graph.conv"] and after["graph.linear"] + after["graph.conv"] == 1


@pytest.mark.parametrize(
    "activation",
    [
        F.relu,
        F.relu6,
        F.silu,
        F.gelu,
        nn.GELU("tanh"),
        F.leaky_relu,
        torch.sigmoid,
        torch.tanh,
        F.hardswish,
        F.hardsigmoid,
    ],
)
def test_epilogues_are_fused(activation):
    filters, matrix = weight(3, 3, 3, 3), weight(5, 3)

    def function(x):
        y = activation(F.conv2d(x, filters, padding=1) + x)
        return activation(F.linear(y.permute(0, 2, 3, 1), matrix).flatten(1))

    before, after = check("epilogues", function, (2, 3, 6, 6), (1, 3, 7, 5))
    assert before["add"] == 1 and set(after) == {"graph.conv", "graph.linear", "permute", "flatten", "contiguous"}


def test_a_residual_may_broadcast_at_other_sizes():
    matrix = weight(4, 4)
    for function in (lambda x: (F.linear(x[:2], matrix) + x[2:]).relu(), lambda x: F.linear(x[2:], matrix) + x[:2]):
        assert not check("epilogues", function, (4, 4), (3, 4))[1]["add"]


def test_siblings_share_one_product():
    layers = [(weight(4, 6), weight(4)), (weight(2, 6), None), (weight(3, 6), weight(3))]

    def function(x):
        for _ in range(2):
            q, k, v = (F.linear(x, *layer) for layer in layers)
            x = torch.cat([q.view(-1, 2, 2).sum(1), k * 2, v[:, 1:]], 1)
        return x

    before, after = check("siblings", function, (3, 6), (1, 6))
    assert (before["graph.linear"], after["graph.linear"]) == (6, 2)
    model = optimized(torch.jit.trace(function, torch.randn(3, 6)), True)
    assert [own["shape"] for own in json.loads(model._trace.native.source)["weights"]] == [[9, 6], [9]]


def test_every_pass_has_a_test_here():
    source = "".join(path.read_text() for path in Path(__file__).parent.glob("*passes.py"))
    assert [name for name in _C.Model.pass_names() if f'check("{name}"' not in source] == []
