"""Every layer against PyTorch's: printed form, initial weights, outputs, gradients, buffers and errors."""

import inspect

import pytest

import rushlight
from tests.parity.layer_cases import CASES, evaluate
from tests.parity.nn_helpers import Inputs, compare, exercise, seeded_run, torch

LEFT_OUT = {"LinearCrossEntropyOptions", "DataParallel"}
# A layer, its arguments if the error comes with the call, and what the message must hold besides the layer's name.
REFUSED = [
    ("Linear(4, 3)", "x(2, 5)", "4 5"),
    ("Linear(-4, 3)", None, "-4"),
    ("Linear(4.5, 3)", None, "4.5"),
    ("Bilinear(4, 3, 2)", "x(2, 4), x(2, 7)", "3 7"),
    ("Conv2d(4, 6, 3)", "x(1, 5, 8, 8)", "4 5"),
    ("Conv2d(4, 6, 7)", "x(1, 4, 5, 5)", "7 5"),
    ("Conv2d(4, 6, 3, groups=4)", None, "6 4"),
    ("Conv2d(4, 6, 3, groups=0)", None, "0"),
    ("Conv1d(4, 6, 3, 2, 'same')", None, "same 2"),
    ("Conv1d(4, 6, 3, padding='full')", None, "full"),
    ("Conv1d(4, 6, 3, padding_mode='wrap')", None, "wrap"),
    ("ConvTranspose2d(4, 6, 3)", "x(1, 5, 8, 8)", "4 5"),
    ("ConvTranspose1d(4, 6, 3, 2)", "x(1, 4, 8), [30]", "17 30"),
    ("ConvTranspose1d(4, 6, 3, padding_mode='reflect')", None, "reflect"),
    ("MaxPool2d(7)", "x(1, 1, 5, 5)", "7 5"),
    ("BatchNorm2d(4)", "x(2, 5, 3, 3)", "4 5"),
    ("BatchNorm2d(4)", "x(2, 4, 3)", "4 3"),
    ("BatchNorm1d(4)", "x(1, 4)", "1"),
    ("InstanceNorm1d(4, affine=True)", "x(2, 5, 3)", "4 5"),
    ("LayerNorm(4)", "x(2, 5)", "4 5"),
    ("RMSNorm(4)", "x(2, 5)", "4 5"),
    ("GroupNorm(2, 4)", "x(2, 6, 3)", "4 6"),
    ("GroupNorm(3, 4)", None, "3 4"),
    ("PReLU(4)", "x(2, 5)", "4 5"),
    ("Dropout(1.5)", None, "1.5"),
    ("Hardtanh(3, 2)", None, "3 2"),
    ("Softmax2d()", "x(2, 5)", "2 3"),
    ("CircularPad2d(1)", "x(2, 5)", "2 3"),
    ("Unflatten(1, 3)", None, "3"),
    ("Embedding(6, 3)", "tensor([2, 9])", "6 9"),
    ("Embedding(6, 3, 8)", None, "6 8"),
    ("Embedding(6, 3, _weight=noise(5, 3))", None, "6 5"),
    ("EmbeddingBag(6, 3)", "tensor([[2, 9]])", "6 9"),
    ("CrossEntropyLoss()", "x(2, 4), tensor([1, 7])", "4 7"),
    ("NLLLoss()", "x(2, 4), tensor([1, 2, 0])", "2 3"),
    ("MSELoss(reduction='most')", "x(2), x(2)", "most"),
    ("TripletMarginLoss(-2)", None, "-2"),
    ("AdaptiveLogSoftmaxWithLoss(8, 6, [7])", None, "6 7"),
    ("AdaptiveLogSoftmaxWithLoss(8, 6, [3])", "x(1, 8), tensor([7])", "6 7"),
    ("LSTM(3, 4)", "x(6, 2, 5)", "3 5"),
    ("LSTM(3, 4)", "x(6, 2, 3), (x(1, 2, 4), x(1, 2, 7))", "4 7"),
    ("LSTM(3, 4)", "x(6, 2, 3).double()", "float64 float32"),
    ("LSTM(3, 4)", "x(6, 2, 1, 3)", "3 4"),
    ("LSTM(3, 4)", "x(0, 2, 3)", "steps"),
    ("LSTM(3, 4, proj_size=5)", None, "4 5"),
    ("LSTM(3, 4.5)", None, "4.5"),
    ("LSTM(3, 4, 2, dropout=1.5)", None, "1.5"),
    ("GRU(3, 4, 2)", "x(6, 2, 3), x(5, 2, 4)", "2 5"),
    ("GRU(3, 4, proj_size=2)", None, "2"),
    ("GRU(3, 0)", None, "0"),
    ("RNN(3, 4, nonlinearity='elu')", None, "elu"),
    ("GRUCell(3, 4)", "x(2, 3), x(2, 7)", "4 7"),
    ("LSTMCell(3, 4)", "x(2, 5)", "3 5"),
    ("MultiheadAttention(8, 3)", None, "8 3"),
    ("MultiheadAttention(8, 2)", "*[x(4, 3, 6)] * 3", "8 6"),
    ("TransformerEncoderLayer(8, 2, activation='elu')", None, "elu"),
    ("Transformer(8, 2, 1, 1, 4)", "x(4, 3, 8), x(4, 5, 8)", "3 5"),
    ("Transformer(8, 2, 1, 1, 4)", "x(4, 3, 6), x(4, 3, 8)", "6 8"),
]


def classes_of(lib):
    return {name: value for name, value in vars(lib.nn).items() if isinstance(value, type)}


@pytest.mark.any_device
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 5e-5), ("float64", 1e-11)])
@pytest.mark.parametrize(("source", "arguments"), CASES)
def test_layer(source, arguments, dtype, tolerance, device):
    def run(lib):
        data = Inputs(lib, dtype)
        layer = evaluate(source, data).to(getattr(lib, dtype))
        # Weights drawn in float32 agree only to its rounding, and a scale of 1 hides faults. A GPU draws other numbers.
        if dtype == "float64" or device.type != "cpu":
            layer.load_state_dict({name: data.noise(*p.shape) / 2 for name, p in layer.named_parameters()}, False)
        return exercise(layer, lambda layer, data: evaluate(f"layer({arguments})", data, layer=layer), data)

    # PyTorch's gradients of these two use float32 constants in any dtype.
    compare(run, max(tolerance, 1e-7) if source.startswith(("CELU", "Hardsigmoid")) else tolerance)


def layouts(value):
    if isinstance(value, rushlight.Tensor):
        return value.dtype, value.shape, None if value.is_sparse else value.stride()
    return [layouts(item) for item in value] if isinstance(value, tuple | list) else value


@pytest.mark.parametrize(("source", "arguments"), CASES)
def test_layer_on_the_meta_device(source, arguments):
    def run(device):
        data, seen = Inputs(rushlight), []
        with rushlight.device(device):
            layer = evaluate(source, data)
            for training in (True, False):
                output = evaluate(f"layer({arguments})", data, layer=layer.train(training))
                data.backward(output)
                assert all(tensor.device.type == device for tensor in data.differentiable(output))
                # Which of its clusters get a gradient depends on the targets' values.
                trained = layer.head if isinstance(layer, rushlight.nn.AdaptiveLogSoftmaxWithLoss) else layer
                seen += [output, *(leaf.grad for leaf in (*data.leaves, *trained.parameters()))]
        assert all(tensor.device.type == device for tensor in layer.state_dict().values())
        return layouts([*seen, *layer.state_dict().values()])

    expected, state = run("cpu"), rushlight.get_rng_state()
    assert run("meta") == expected
    assert rushlight.equal(rushlight.get_rng_state(), state)


@pytest.mark.parametrize(("source", "arguments", "facts"), REFUSED)
def test_error_has_pytorchs_type_and_names_the_layer_and_the_numbers(source, arguments, facts):
    def error_of(lib):
        with pytest.raises(Exception) as caught:
            seeded_run(
                lambda lib: evaluate(source if arguments is None else f"{source}({arguments})", Inputs(lib)), lib
            )
        return caught.value

    ours = error_of(rushlight)
    assert isinstance(ours, type(error_of(torch)))
    assert str(ours).startswith(source.partition("(")[0])
    assert [fact for fact in facts.split() if fact not in str(ours)] == []


def test_no_class_is_missing_or_untested():
    wanted = set(classes_of(torch)) - LEFT_OUT
    assert set(classes_of(rushlight)) == wanted
    wanted = {name for name in wanted if not name.startswith(("Lazy", "Uninitialized", "Sync"))}  # tested apart
    structural = {"Module", "Parameter", "Buffer", "Container", "RNNBase", "RNNCellBase"}
    containers = {"ModuleList", "ModuleDict", "ParameterList", "ParameterDict"}
    assert wanted - {source.partition("(")[0] for source, _ in CASES} == structural | containers


@pytest.mark.parametrize("name", sorted({source.partition("(")[0].partition(".")[0] for source, _ in CASES}))
def test_arguments_have_pytorchs_names_order_and_defaults(name):
    def arguments(function):
        parameters = list(inspect.signature(function).parameters.values())[1:]
        return [(p.name, p.kind, getattr(p.default, "__name__", p.default)) for p in parameters]

    ours, theirs = getattr(rushlight.nn, name), getattr(torch.nn, name)
    assert ours.__module__.partition(".")[2] == theirs.__module__.partition(".")[2] or name == "MultiheadAttention"
    assert arguments(ours.forward) == arguments(theirs.forward)
    if name not in ("RNN", "GRU", "LSTM"):  # PyTorch's take *args
        assert arguments(ours.__init__) == arguments(theirs.__init__)


def takes_dtype(name):
    return "." not in name and "dtype" in inspect.signature(getattr(rushlight.nn, name)).parameters


FIRST_CASES = {source.partition("(")[0]: source for source, _ in reversed(CASES) if not source.endswith("()")}


@pytest.mark.parametrize("source", [source for name, source in FIRST_CASES.items() if takes_dtype(name)])
def test_weights_are_drawn_in_the_dtype_asked_for(source):
    asking = f"{source.rstrip(', )')}, device='cpu', dtype=wide)"
    compare(lambda lib: evaluate(asking, Inputs(lib), wide=lib.float64).state_dict(), 1e-12)


@pytest.mark.parametrize(
    "name", ["Dropout", "Dropout1d", "Dropout2d", "Dropout3d", "AlphaDropout", "FeatureAlphaDropout"]
)
def test_dropout_drops_its_share_in_pytorchs_pattern(name):
    shape = {"Dropout1d": (40, 50, 2), "Dropout3d": (40, 50, 2, 1, 1)}.get(name, (40, 50, 2, 1))

    def run(lib):
        layer, ones = getattr(lib.nn, name)(0.25), lib.ones(shape)
        output = layer(ones)
        share = (output == output.min()).float().mean().item()
        whole_channels = bool((output[:, :, 0] == output[:, :, 1]).all())
        return output.min(), output.max(), abs(share - 0.25) < 0.04, whole_channels, layer.eval()(ones)

    compare(run)


def test_rrelu_draws_slopes_in_training_and_uses_their_mean_afterwards():
    def run(lib):
        layer, x = lib.nn.RReLU(0.1, 0.3), -lib.ones(2000)
        slopes = -layer(x)
        return [round(float(value), 1) for value in (slopes.min(), slopes.mean(), slopes.max())], layer.eval()(x)

    compare(run)


def test_adaptive_softmax_scores_and_predicts_every_class():
    def run(lib):
        layer, x = lib.nn.AdaptiveLogSoftmaxWithLoss(16, 12, [3, 7]), Inputs(lib).x(30, 16) * 5
        layer.reset_parameters()
        return layer.log_prob(x), layer.predict(x)

    compare(run)
