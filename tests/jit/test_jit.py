"""Tracing: the same bits at other sizes, and an error or a warning wherever a trace would mislead."""

import copy
import ctypes
import io
import math
import pickle
import threading
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest

import rushlight as rl
import rushlight.nn.functional as F
from rushlight import jit, nn
from traced_models import GPT, NETWORKS, Tagger, assert_same_bits, idioms, reloaded, settled, words

pytestmark = pytest.mark.filterwarnings("error")
IDIOMS = idioms()


@pytest.mark.parametrize("name", NETWORKS)
def test_networks_give_the_same_bits_at_other_sizes(name, tmp_path):
    build, make, shape, others = NETWORKS[name]
    model = settled(build(), make(*shape))
    traced = jit.trace(model, make(*shape))
    traced.save(tmp_path / "model.rlm")
    loaded = jit.load(tmp_path / "model.rlm")
    assert loaded.verify().verdict == "identical"
    assert list(loaded.state_dict()) == list(model.state_dict())
    for x in (make(*sizes) for sizes in (shape, *others)):
        wanted = model(x)
        assert_same_bits(traced(x), wanted)
        with rl.no_grad():
            assert_same_bits(loaded(x), wanted)


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("name", IDIOMS)
def test_idioms_leave_sizes_free(name, batch):
    function = IDIOMS[name]
    loaded = reloaded(jit.trace(function, rl.randn(batch, 5, 8)))
    assert loaded.verify().verdict == "identical"
    for x in (rl.randn(2, 5, 8), rl.randn(3, 7, 8), rl.randn(1, 6, 8)):
        assert_same_bits(loaded(x), function(x))


def line_of(function, offset=0):
    return f"test_jit.py:{function.__code__.co_firstlineno + offset}"


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.view(len(x), -1),
        lambda x: x * int(x.size(0)),
        lambda x: x * math.sqrt(x.shape[0]),
        lambda x: x * float(numpy.sqrt(x.shape[0])),
        lambda x: x * numpy.prod(x.shape),
        lambda x: sum(x[row] for row in range(x.size(0))),
        lambda x: rl.stack([row * 2 for row in x]),
        lambda x: x * {4: 1, 3: 2}[x.size(0)],
        lambda x: x * len([0] * x.size(0)),
        lambda x: x * (x.size(0) << 1),
        lambda x: x * x.size(0).bit_length(),
        lambda x: x + 1 if x.size(0) > 3 else x,
        lambda x: x + 1 if x.shape == (4, 2) else x,
        lambda x: x * max(x.size(0), 3.5),
        lambda x: x + 1 if x.size(0) % 2 else x,
        lambda x: x.exp().flatten()[: len(x.exp())],
    ],
)
def test_a_size_that_the_trace_fixed_is_named(function):
    traced = jit.trace(function, rl.randn(4, 2))
    x = rl.randn(4, 2)
    assert_same_bits(traced(x), function(x))
    with pytest.raises(RuntimeError, match="Dimension 0 of the input 'x' has size 3, and was traced with 4") as raised:
        reloaded(traced)(rl.randn(3, 2))
    assert line_of(function) in str(raised.value)


def test_a_comparison_of_sizes_fixes_only_its_outcome():
    traced = jit.trace(lambda x: x + 1 if isinstance(x.size(0), int) and x.size(0) > 3 else x, rl.zeros(4))
    assert traced(rl.zeros(9)).tolist() == [1] * 9
    with pytest.raises(RuntimeError, match=r"only if x.size\(0\) > 3"):
        traced(rl.zeros(2))


def test_a_transformer_traced_with_a_causal_mask_takes_any_other():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16), 1).eval()
    traced = jit.trace(model, (rl.randn(4, 1, 8), nn.Transformer.generate_square_subsequent_mask(4)))
    for mask in (rl.randn(6, 6), nn.Transformer.generate_square_subsequent_mask(70)):
        x = rl.randn(len(mask), 2, 8)
        assert_same_bits(traced(x, mask), model(x, mask))


def test_packed_sequences_take_any_lengths():
    lstm = nn.LSTM(3, 4, bidirectional=True)

    def function(x, lengths):
        return nn.utils.rnn.pad_packed_sequence(lstm(nn.utils.rnn.pack_padded_sequence(x, lengths))[0])

    traced = reloaded(jit.trace(function, (rl.randn(4, 1, 3), rl.tensor([3]))))
    x, lengths = rl.randn(9, 3, 3), rl.tensor([8, 8, 1])
    assert_same_bits(traced(x, lengths), function(x, lengths))
    with pytest.raises(RuntimeError, match="the trace holds only if"):
        traced(x, lengths.flip(0))


def test_ranks_and_dtypes_are_checked():
    traced = jit.trace(lambda x: x.squeeze() * 2, rl.ones(4, 3, 1))
    assert traced(rl.ones(1, 3, 1)).shape == (3,)
    for wrong in (rl.ones(4, 3), rl.ones(4, 3, 1).double()):
        with pytest.raises(RuntimeError, match="the input 'x' must be a dense float32 tensor of 3 dimensions"):
            traced(wrong)
    traced = jit.trace(lambda x: x * x.squeeze().dim(), rl.ones(4, 3, 1))
    with pytest.raises(RuntimeError, match=r"dim\(\) == 2"):
        traced(rl.ones(1, 3, 1))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + 1 if x.sum() > 0 else x,
        lambda x: x + 1 if x.sum().item() > 0 else x,
        lambda x: x + 1 if x.relu().sum() else x,
        lambda x: x + 1 if rl.equal(x, x.abs()) else x,
        lambda x: x + 1 if 1.0 in x else x,
        lambda x: x * float(x.sum()),
        lambda x: x * int(x.sum()),
        lambda x: x * [1, 2, 3][x.sum().long()],
        lambda x: x * x.tolist()[0],
        lambda x: x * rl.from_numpy(x.numpy() * 2),
        lambda x: x * rl.from_dlpack(numpy.from_dlpack(x) * 2),
        lambda x: x * pickle.loads(pickle.dumps(x)),
        lambda x: x * rl.zeros(2).copy_(x).tolist()[0],
    ],
)
def test_reading_values_warns_with_the_line_and_is_checked(function):
    with pytest.warns(jit.TracerWarning, match="fixed in the trace") as caught:
        traced = jit.trace(function, rl.ones(2))
    assert (caught[0].filename, caught[0].lineno) == (__file__, function.__code__.co_firstlineno)
    assert_same_bits(traced(rl.ones(2)), function(rl.ones(2)))
    with pytest.raises(RuntimeError, match="the trace holds only"):
        reloaded(traced)(-rl.ones(2))


def test_printing_fixes_nothing(capsys):
    def function(x):
        print(x, x.shape, x.size(0), f"{x.sum():.1f} {x.size(0):2d}", jit.is_tracing())
        return x * 2

    assert jit.trace(function, rl.ones(2))(rl.zeros(3)).tolist() == [0, 0, 0]
    assert capsys.readouterr().out == "tensor([1., 1.]) torch.Size([2]) 2 2.0  2 True\n"
    assert not jit.is_tracing()


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (nn.Dropout(), "dropout is in training mode"),
        (nn.Dropout1d(inplace=True), "dropout is in training mode"),
        (nn.AlphaDropout(), "as dropout does in training mode"),
        (nn.TransformerEncoderLayer(4, 2, 8), "dropout is in training mode"),
        (nn.BatchNorm1d(3), "batch norm is in training mode"),
    ],
)
def test_training_mode_warns_with_the_line(layer, message):
    def forward(x):
        return layer(x)

    with pytest.warns(jit.TracerWarning) as caught:
        jit.trace(forward, rl.randn(2, 3, 4))
    assert message in str(caught[0].message) and line_of(forward, 1) in str(caught[0].message)
    jit.trace(layer.eval(), rl.randn(2, 3, 4))


class Counter(nn.Module):
    def __init__(self, in_place):
        super().__init__()
        self.in_place = in_place
        self.register_buffer("total", rl.ones(2))

    def forward(self, x):
        self.total = self.total[:].add_(x) if self.in_place else self.total + x
        return self.total


@pytest.mark.parametrize("in_place", [True, False])
def test_state_warns_and_lasts_if_it_is_written_in_place(in_place):
    with pytest.warns(jit.TracerWarning, match="the model changes total"):
        traced = jit.trace(Counter(in_place), rl.ones(2))
    totals = [traced(rl.ones(2) * 2)[0].item() for _ in range(2)]
    loaded = reloaded(traced)
    assert loaded.verify().ok
    assert [*totals, loaded(rl.ones(2) * 2)[0].item()] == ([3, 5, 7] if in_place else [3, 3, 3])


def in_a_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def _assigns_data(x):
    y = x + 1
    y.data = x * 2
    return y


def _steps_an_optimizer(x):
    weight = nn.Parameter(rl.ones(2))
    weight.grad = x
    rl.optim.SGD([weight], 0.1).step()
    return weight


def _is_written_by_a_thread(x):
    y = x + 1
    in_a_thread(y.zero_)
    return y


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x + in_a_thread(x.exp), "created on another thread"),
        (_is_written_by_a_thread, "a write to add"),
        (lambda x: rl.autograd.grad(x.requires_grad_().exp().sum(), x), "a backward pass"),
        (_steps_an_optimizer, "optimizer|outside a tensor operation"),
        (_assigns_data, r"assignment to \.data"),
        (lambda x: x + rl.rand(2, generator=rl.Generator()), "Generator"),
        (lambda x: x.to_sparse(), "sparse output"),
        (lambda x: jit.trace(lambda y: x + y, x)(x), "another call of jit.trace"),
    ],
)
def test_what_cannot_be_recorded_is_refused(function, message):
    with pytest.raises(RuntimeError, match=f"cannot record.*({message})"):
        jit.trace(function, rl.ones(2))
    assert not jit.is_tracing()


def test_an_address_warns():
    with pytest.warns(jit.TracerWarning, match="data_ptr"):
        jit.trace(lambda x: x * ctypes.c_float.from_address(x.data_ptr()).value, rl.ones(2))


def test_a_write_through_numpy_fails_the_check():
    def function(x):
        y = x + 1
        y.numpy()[0] = 5
        return y

    with pytest.raises(jit.TracingCheckError, match="output 0"), pytest.warns(jit.TracerWarning):
        jit.trace(function, rl.ones(2))


def test_check_inputs_and_caught_errors():
    calls = []
    with pytest.raises(jit.TracingCheckError, match=r"check_inputs\[0\]"):
        jit.trace(lambda x: calls.append(0) or x * len(calls), rl.ones(2), check_inputs=[(rl.ones(3),)])

    def function(x):
        try:
            return x.view(3)
        except RuntimeError:
            return x

    with pytest.warns(jit.TracerWarning, match="an error from view .* was caught"):
        jit.trace(function, rl.ones(2))


def test_nested_arguments_and_results():
    Pair = namedtuple("Pair", "first second")

    def function(x, state, options, factor, mask=None):
        return {
            "pair": Pair(x * factor, [state[0] + state[1]]),
            3: (options["bias"], None, "text", x.size(0), math.inf),
        }

    x = rl.ones(2)
    loaded = reloaded(jit.trace(function, (x, (x, x), {"bias": x}, 2), example_kwarg_inputs={"mask": None}))
    arguments = (rl.randn(3), [rl.randn(3), rl.randn(3)], {"bias": rl.randn(1)})
    result = loaded(*arguments, mask=None, factor=2)
    assert_same_bits(result, function(*arguments, 2))
    assert result["pair"].second[0].shape == (3,)
    with pytest.raises(RuntimeError, match="fixed the input 'factor' at 2, but it is now 3"):
        loaded(*arguments, 3, None)
    with pytest.raises(TypeError, match="takes \\(x, state, options, factor, mask\\)"):
        loaded(x)
    with pytest.raises(TypeError, match="'state' must be a tuple or list of 2"):
        loaded(x, x, {"bias": x}, 2, None)
    with pytest.raises(TypeError, match="output is a object"):
        jit.trace(lambda x: object(), x)


def test_the_example_and_the_weights_are_safe_from_writes():
    x, constant = rl.ones(2), rl.ones(2)
    traced = jit.trace(lambda x: (x.add_(1), constant), x)
    constant.zero_()
    traced(rl.ones(2))[1].zero_()
    assert x.tolist() == [1, 1]
    assert traced(x)[1].tolist() == [1, 1] and x.tolist() == [2, 2]


def test_a_traced_model_trains_and_shares_its_parameters():
    model, x = GPT().eval(), words(2, 5)
    traced = jit.trace(model, words(1, 3))
    loaded = reloaded(traced)
    assert traced.head.weight is model.words.weight and loaded.head.weight is loaded.words.weight
    for module in (model, loaded):
        module(x).square().mean().backward()
    assert_same_bits([p.grad for p in loaded.parameters()], [p.grad for p in model.parameters()])
    rl.optim.SGD(model.parameters(), 0.1).step()
    loaded.load_state_dict(model.state_dict())
    for module in (traced, loaded, reloaded(traced), copy.deepcopy(traced), pickle.loads(pickle.dumps(loaded))):
        assert_same_bits(module(x), model(x))
    assert not loaded.verify().ok and reloaded(loaded).verify().ok
    with pytest.raises(ValueError, match=r"'words\.weight' was traced as float32"):
        loaded.half()(x)


def test_regions_without_gradients_and_custom_functions():
    def partly_frozen(x):
        with rl.no_grad():
            scale = x * 2
        return x * scale

    class Reversed(rl.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.view_as(x))
        backward = staticmethod(lambda ctx, grad: -grad)

    x = rl.ones(3, requires_grad=True)
    jit.trace(partly_frozen, rl.ones(2))(x).sum().backward()
    assert x.grad.tolist() == [2, 2, 2]
    result = jit.trace(lambda x: Reversed.apply(x * 2) + 1, rl.ones(2))(x)
    assert result.tolist() == [3, 3, 3]
    with pytest.raises(RuntimeError, match="has no gradient"):
        result.sum().backward()
    checkpointed = jit.trace(lambda x: rl.utils.checkpoint.checkpoint(rl.exp, x, use_reentrant=False), rl.ones(2))
    assert_same_bits(checkpointed(x), x.exp())


def test_settings_are_those_of_the_trace():
    layer, x = nn.Linear(8, 8), rl.randn(3, 8)

    def mixed(x):
        with rl.autocast("cpu", rl.bfloat16):
            y = F.normalize(layer(x))
        return y, layer(x), x.long() / 3

    rl.set_default_dtype(rl.float64)
    try:
        traced, wanted = reloaded(jit.trace(mixed, rl.randn(2, 8, dtype=rl.float32))), mixed(x)
    finally:
        rl.set_default_dtype(rl.float32)
    with rl.autocast("cpu", rl.float16):
        assert_same_bits(traced(x), wanted)
        assert layer(x).dtype == rl.float16


def test_a_traced_model_can_be_traced_again():
    model = Tagger().eval()
    inner = reloaded(jit.trace(model, words(2, 3)))
    outer = reloaded(jit.trace(lambda x: inner(x)[0].flatten(1) * inner(x[:, 1:])[1].size(0), words(2, 4)))
    x = words(3, 6)
    assert_same_bits(outer(x), model(x)[0].flatten(1) * 3)


def test_a_traced_model_that_writes_can_be_traced_again():
    inner = jit.trace(lambda x: rl.tensor([1.0, 2.0]).add_(x[:].mul_(2)), rl.ones(2))
    outer = jit.trace(lambda x: inner(x) + inner(x) + x, rl.ones(2))
    assert outer(rl.ones(2)).tolist() == [12, 14]


def test_threads_run_and_trace_at_once():
    model = GPT().eval()
    traced, inputs = reloaded(jit.trace(model, words(1, 2))), [words(n % 3 + 1, n + 1) for n in range(16)]
    barrier = threading.Barrier(4)

    def work(x):
        barrier.wait(60)
        return traced(x), jit.trace(model, x[:1, :2])(x) if x.size(1) % 4 == 0 else model(x)

    with ThreadPoolExecutor(4) as pool:
        for x, found in zip(inputs, pool.map(work, inputs), strict=True):
            assert_same_bits(found, [model(x)] * 2)


def test_values_are_freed_after_their_last_use_and_a_trace_leaves_nothing(no_collector):
    kept = []

    def chain(x):
        kept.append(x.size(0))
        for _ in range(20):
            x = x.sin()
        return x

    x = rl.ones(1 << 16)
    before = rl.memory.stats()["live_bytes"]
    traced = jit.trace(chain, x)
    assert rl.memory.stats()["live_bytes"] == before + x.nbytes
    rl.memory.reset_peak()
    traced(x)
    assert rl.memory.stats()["peak_bytes"] <= before + 3 * x.nbytes
    del traced
    assert rl.memory.stats()["live_bytes"] == before
    assert rl.full((kept[0] // 2,), kept[0]).shape == (1 << 15,) and type(kept[0] + 1) is int


def test_scopes_close_nothing_that_a_trace_needs():
    layer, x = nn.Linear(2, 2), rl.ones(3, 2)
    with rl.scope():
        traced = jit.trace(rl.scope(lambda x: layer(x).exp() * rl.tensor(2.0)), rl.ones(1, 2))
        loaded = reloaded(traced)
    for model in (reloaded(traced), reloaded(loaded)):
        assert_same_bits(model(x), layer(x).exp() * 2)


def test_random_models_follow_the_seed_and_have_no_self_check():
    traced = jit.trace(lambda x: x + rl.randn_like(x), rl.ones(2))
    with pytest.warns(jit.TracerWarning, match="without a self-check"):
        loaded = reloaded(traced)
    rl.manual_seed(1)
    found = loaded(rl.ones(5))
    rl.manual_seed(1)
    assert_same_bits(found, 1 + rl.randn(5))


def test_script_keeps_the_python_code():
    @jit.script
    def function(x):
        return x if x.sum() > 0 else -x

    assert function(-rl.ones(1)).item() == 1
    with pytest.raises(TypeError, match=r"use jit\.trace"):
        jit.script(nn.ReLU()).save(io.BytesIO())
    assert reloaded(jit.script(nn.ReLU(), example_inputs=[(rl.ones(2),)]))(-rl.ones(1)).item() == 0


def test_the_graph_reads_as_code():
    model = nn.Sequential(nn.Linear(2, 3), nn.ReLU(True))
    lines = [line.split("  # ")[0].strip() for line in jit.trace(model, rl.ones(4, 2)).graph.splitlines()]
    assert lines == [
        "input input: float32[4, 2]",
        "0  %3: float32[4, 3] = linear(input, 0.weight, bias=0.bias)",
        "1  relu_(%3)",
        "output output: float32[4, 3] = %3",
    ]
