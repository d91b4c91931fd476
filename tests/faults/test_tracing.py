"""What real programs met in tracing and in ONNX export."""

import dataclasses
from collections import OrderedDict

import numpy
import pytest

import rushlight as rl
from arrays import assert_strictly_close
from onnx_sessions import session_of
from rushlight import jit, nn
from rushlight.nn import functional as F
from rushlight.nn.utils import rnn
from rushlight.utils import _pytree
from traced_models import reloaded


def export(*args, **options):
    pytest.importorskip("onnx")
    return rl.onnx.export(*args, **options)


def run(model, **inputs):
    session = session_of(model.SerializeToString())
    return session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})


def test_einops_leaves_sizes_free(run_python):
    pytest.importorskip("einops")
    run_python("""
        import rushlight
        rushlight.install_as_torch()
        import einops, torch
        from einops.layers.torch import Rearrange

        token, merge = torch.randn(1, 1, 2), Rearrange("b h n d -> b n (h d)")

        def function(x):
            heads = einops.rearrange(x, "b n (h d) -> b h n d", h=2)
            tokens = einops.repeat(token, "1 1 d -> b 1 d", b=x.shape[0])
            packed, shapes = einops.pack([tokens, einops.reduce(heads, "b h n d -> b n d", "max")], "b * d")
            products = einops.einsum(x, x, "b n d, b m d -> b n m")
            return merge(heads), packed, products, *einops.unpack(packed, shapes, "b * d")

        example, x = torch.randn(2, 3, 4), torch.randn(5, 7, 4)
        function(example)  # fills einops's cache
        assert all(map(torch.equal, torch.jit.trace(function, example)(x), function(x)))
    """)


def test_a_table_by_size_still_leaves_a_guard():
    traced = jit.trace(lambda x: x * {3: 2}.get(x.shape[0], 1), rl.ones(2))
    with pytest.raises(RuntimeError, match=r"only if x.size\(0\) == 2"):
        traced(rl.ones(3))


def test_a_traced_resize_has_pythons_bits_whether_it_grows_or_shrinks():
    layer = nn.Upsample((16, 16), mode="bicubic")
    traced = reloaded(jit.trace(layer, rl.randn(1, 2, 32, 24)))
    for shape in ((8, 9), (16, 16), (16, 40), (33, 35)):
        x = rl.randn(1, 2, *shape)
        assert rl.equal(traced(x), layer(x))


def test_a_traced_model_still_refuses_what_python_refuses():
    traced = jit.trace(nn.ReflectionPad1d(3), rl.ones(1, 1, 5))
    with pytest.raises(RuntimeError, match="holds only if"):
        traced(rl.ones(1, 1, 3))


def test_an_empty_batch_passes_after_a_full_example():
    def function(x):
        return F.local_response_norm(x, 2) + x.logsumexp(1, True) + rl.broadcast_tensors(x, x[:, :1])[1]

    assert jit.trace(function, rl.ones(2, 3, 4))(rl.ones(0, 3, 4)).shape == (0, 3, 4)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("lead", [(), (1,), (130,), (1, 1)])
def test_nearest_breaks_ties_as_pytorch_does(mode, dtype, lead):
    torch = pytest.importorskip("torch")
    if mode == "nearest-exact" and torch.backends.cpu.get_cpu_capability() == "DEFAULT":
        pytest.skip("PyTorch rounds otherwise without a fused multiply-add")
    settings = [{"size": (*lead, length)} for length in range(1, 127)]
    settings += [{"scale_factor": (*map(float, lead), factor)} for factor in (0.6, 1.001, 1.1, 1.4, 2.003, 2.1)]
    for size in (2, 6, 26):
        x = numpy.arange(size, dtype=dtype).reshape(1, 1, *[1] * len(lead), size)
        for setting in settings:
            wanted = torch.nn.functional.interpolate(torch.tensor(x), mode=mode, **setting)
            assert numpy.array_equal(F.interpolate(rl.tensor(x), mode=mode, **setting), wanted), (size, setting)


def test_check_inputs_run_in_the_grad_mode_of_the_trace():
    traced = jit.trace(lambda x: x + rl.is_grad_enabled(), rl.ones(1), check_inputs=[rl.ones(2)])
    assert traced(rl.ones(1)).item() == 2


def test_a_model_may_ask_for_the_tracing_state():
    def function(x):
        return x + 1 if rl._C._get_tracing_state() else x

    assert (function(rl.zeros(1)).item(), jit.trace(function, rl.zeros(1))(rl.zeros(1)).item()) == (0, 1)


def test_a_traced_model_keeps_the_keys_of_its_state_dict():
    names = ["a\N{NO-BREAK SPACE}b", "a?b", "a\nb", "a\tb", "a\\u000ab", "\udcff", "心率", "%0"]
    model = nn.Sequential(OrderedDict((name, nn.Linear(2, 2)) for name in names))
    model[2].weight = model[3].weight
    model.register_buffer("\x1b[0m", rl.ones(1))
    traced, x = jit.trace(model, rl.ones(1, 2)), rl.randn(3, 2)
    for module in (traced, reloaded(traced), jit.trace(reloaded(traced), x)):
        assert list(module.state_dict()) == list(model.state_dict())
        module.load_state_dict(model.state_dict())
        assert rl.equal(module(x), model(x))
    assert "\x1b" not in traced.graph
    numpy.testing.assert_allclose(run(export(model, x), input=x)[0], model(x).detach(), atol=1e-5)


def test_training_a_traced_model_moves_its_running_statistics():
    model, other = nn.BatchNorm1d(3), nn.BatchNorm1d(3)
    with pytest.warns(jit.TracerWarning, match="training mode"):
        traced = jit.trace(model, rl.randn(4, 3), check_inputs=[rl.randn(2, 3)])
    for _ in range(3):
        x = rl.randn(5, 3) + 2
        for module in (traced, other):
            module(x).square().sum().backward()
    for module in (model, traced, reloaded(traced)):
        rl.testing.assert_close(module.state_dict(), other.state_dict(), rtol=0, atol=0)


class Masked(nn.Linear):
    def forward(self, x):
        self.weight.data *= rl.eye(2)
        return super().forward(x)


def test_a_parameter_that_the_model_writes_to_stays_shared():
    model, x = Masked(2, 2), rl.randn(3, 2)
    with pytest.warns(jit.TracerWarning, match="the model changes weight"):
        traced = jit.trace(model, x)
    assert traced.weight is model.weight
    traced(x).sum().backward()
    rl.testing.assert_close(model.weight.grad, x.sum(0).expand(2, 2))


class Total(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", rl.zeros(1))

    def forward(self, x):
        return self.total.add_(x) * 1


def test_state_lasts_inside_another_trace():
    with pytest.warns(jit.TracerWarning, match="the model changes"):
        inner = jit.trace(Total(), rl.ones(1))
        outer = jit.trace(nn.Sequential(inner, inner), rl.ones(1))
    assert [outer(rl.ones(1)).item() for _ in range(2)] == [2, 6]


@dataclasses.dataclass
class Batch:
    values: rl.Tensor
    mask: rl.Tensor | None = None


def test_registered_classes_go_in_and_out():
    _pytree.register_dataclass(Batch, serialized_type_name="tests.Batch")
    try:
        traced = reloaded(jit.trace(lambda batch: Batch(batch.values * 2), (Batch(rl.ones(2)),)))
        result = traced(Batch(rl.ones(3)))
        assert type(result) is Batch and result.values.tolist() == [2, 2, 2] and result.mask is None
        with pytest.raises(TypeError, match="must be a Batch"):
            traced(Batch(rl.ones(3), rl.ones(3)))
    finally:
        _pytree._deregister_pytree_node(Batch)


HALF = {
    "instance norm": nn.InstanceNorm2d(2),
    "group norm": nn.GroupNorm(1, 2).half(),
    "layer norm": nn.LayerNorm((256, 256), elementwise_affine=False),
    "variance": lambda x: x.var((2, 3)),
    "deviation of large values": lambda x: (x * 1000).std(),
    "mean": lambda x: (x + 5).mean(),
    "a large divisor": lambda x: x * 1000 / x.numel(),
    "a small factor": lambda x: (x * 1000) * 1e-8 * 1000,
    "adaptive pool": lambda x: F.adaptive_avg_pool2d(x + 900, 3),
    "loss": lambda x: F.mse_loss(x * 100, x),
    "attention": lambda x: F.scaled_dot_product_attention(x * 30, x * 30, x),
    "softmax": lambda x: x.flatten().log_softmax(0),
    "gelu": lambda x: F.gelu(x * 100, approximate="tanh"),
}


@pytest.mark.parametrize("name", HALF)
def test_exported_float16_sums_and_counts_do_not_overflow(name):
    x = rl.randn(1, 2, 256, 256).half()
    model = export(HALF[name], x, input_names=["x"])
    assert_strictly_close(run(model, x=x)[0], HALF[name](x).detach().numpy(), 4e-3, 4e-3)
    # Runtimes that have no float16 kernels hide what would overflow elsewhere.
    graph = pytest.importorskip("onnx").shape_inference.infer_shapes(model).graph
    halves = {value.name for value in graph.value_info if value.type.tensor_type.elem_type == 10}
    assert not [node.op_type for node in graph.node if node.op_type.startswith("Reduce") and node.output[0] in halves]


def test_export_takes_the_enums_and_flags_that_scripts_pass():
    onnx, x = rl.onnx, rl.randn(4, 3)
    for kind in onnx.OperatorExportTypes:
        export(nn.Linear(3, 2), x, operator_export_type=kind, custom_opsets={})
    assert all(getattr(pytest.importorskip("onnx").TensorProto, kind.name) == kind for kind in onnx.TensorProtoDataType)
    with pytest.warns(jit.TracerWarning, match="training mode"):
        export(nn.BatchNorm1d(3).eval(), x, training=True)


def test_further_input_names_name_the_weights():
    model, x = nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 2)).eval(), rl.randn(2, 3)
    names = [f"learned_{place}" for place in range(6)]
    made = export(model, x, input_names=["x", *names])
    assert [port.name for port in made.graph.input] == ["x"]
    shapes = {tensor.name: list(tensor.dims) for tensor in made.graph.initializer}
    assert [shapes[name] for name in names] == [[3], [3], [3], [3], [2, 3], [2]]
    numpy.testing.assert_allclose(run(made, x=x)[0], model(x).detach(), atol=1e-5)
    made = export(model, x, input_names=["x", *names], keep_initializers_as_inputs=True)
    assert [port.name for port in made.graph.input] == ["x", *names] and len(made.graph.initializer) == 6
    with pytest.raises(ValueError, match="at most 8 names"):
        export(model, x, input_names=list("abcdefghi"))


def test_an_lstm_between_packing_and_unpacking_exports():
    lstm = nn.LSTM(4, 3, batch_first=True, bidirectional=True)

    def function(x, lengths):
        output, (hidden, _) = lstm(rnn.pack_padded_sequence(x, lengths, batch_first=True))
        return rnn.pad_packed_sequence(output, batch_first=True)[0], hidden

    model = export(function, (rl.randn(2, 3, 4), rl.tensor([3, 2])), dynamic_axes={"x": [0, 1], "lengths": [0]})
    x, lengths = rl.randn(3, 6, 4), rl.tensor([5, 5, 1])
    for found, wanted in zip(run(model, x=x, lengths=lengths), function(x, lengths), strict=True):
        assert_strictly_close(found, wanted.detach().numpy(), atol=1e-5)
