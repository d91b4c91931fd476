"""Every layer against PyTorch's: printed form, initial weights, outputs, gradients, buffers and errors."""

import inspect

import pytest

import rushlight
from tests.parity.nn_helpers import Inputs, compare, exercise, seeded_run, torch

LEFT_OUT = {"LinearCrossEntropyOptions", "DataParallel"}
IMAGES = {1: "x(2, 4, 9)", 2: "x(2, 4, 7, 8)", 3: "x(2, 4, 5, 6, 7)"}
SINGLE = {1: "x(4, 9)", 2: "x(4, 7, 8)", 3: "x(4, 5, 6, 7)"}
REDUCTIONS = ("", "reduction='sum'", "reduction='none'")

# Each case is the source of a layer and of its arguments, which both libraries evaluate.
CASES = []


def add(names, options, *arguments):
    """A case for each of the classes, each of the `options` and each of the argument lists."""
    CASES.extend((f"{name}({option})", args) for name in names.split() for option in options for args in arguments)


add("Identity Sigmoid Tanh LogSigmoid Softsign Tanhshrink Softmax2d", [""], "x(2, 3, 4)")
add("ReLU ReLU6 SELU SiLU Mish Hardsigmoid Hardswish", ["", "inplace=True"], "x(4, 5) * 4")
add("ELU CELU LeakyReLU", ["", "0.3", "0.3, True"], "x(4, 5) * 4")
add("Hardtanh", ["", "-2, 3, True", "min_value=-0.5, max_value=2"], "x(4, 5) * 4")
add("Threshold", ["0.5, -1", "0.5, -1, True"], "x(4, 5) * 4")
add("RReLU", ["0.2, 0.2", "0.2, 0.2, True"], "x(4, 5) * 4")
add("Hardshrink Softshrink", ["", "1.2"], "x(4, 5)")
add("GELU", ["", "'tanh'"], "x(4, 5)")
add("Softplus", ["", "2, 1"], "x(4, 5)")
add("GLU Softmax Softmin LogSoftmax", ["", "0"], "x(4, 6)")
add("PReLU", ["", "3, 0.1"], "x(2, 3, 4)")
add("Dropout Dropout1d Dropout2d Dropout3d AlphaDropout FeatureAlphaDropout", ["0", "1, True"], "x(2, 3, 4) * 1")
add("Linear", ["4, 3", "4, 3, False", "4, 0"], "x(4)", "x(2, 5, 4)")
add("Bilinear", ["4, 3, 2", "4, 3, 2, False"], "x(5, 4), x(5, 3)")
add("Flatten", ["", "0, 1"], "x(2, 3, 4)")
add("Unflatten", ["1, (2, -1)", "-1, [3, 1]"], "x(2, 4, 3)")
add("Sequential", ["", "Linear(3, 4), Tanh(), Sequential(Linear(4, 2))"], "x(2, 3)")
add("PixelShuffle PixelUnshuffle ChannelShuffle", ["2"], "x(2, 4, 4, 6)")
add("Unfold", ["2", "(2, 3), 2, 1, (1, 2)"], IMAGES[2])
add("Fold", ["(4, 5), 2", "(4, 7), 2, 2, 1, (1, 3)"], "x(2, 8, 12)")
add("PairwiseDistance", ["", "1.5, 1e-3, True"], "x(3, 4), x(3, 4)")
add("CosineSimilarity", ["", "0, 0.5"], "x(3, 4), x(3, 4)")
add("Upsample", ["5", "scale_factor=(2, 1.5)", "(4, 9), None, 'bicubic', True"], IMAGES[2])
add("Upsample", ["None, 1.7, 'linear'", "None, 1.7, 'linear', False, True"], IMAGES[1])
add("UpsamplingNearest2d UpsamplingBilinear2d", ["(5, 9)", "scale_factor=2"], IMAGES[2])
add("LayerNorm", ["8", "[7, 8], 0.1", "8, elementwise_affine=False", "8, bias=False"], IMAGES[2])
add("RMSNorm", ["8", "[7, 8], 0.1", "8, elementwise_affine=False"], IMAGES[2])
add("GroupNorm", ["2, 4", "4, 4, 0.1, False", "1, 4, bias=False"], IMAGES[2])
add("LocalResponseNorm", ["3", "2, 0.5, 0.6, 2"], IMAGES[1], IMAGES[2])
# On more channels, PyTorch's never lets the first one leave the window, and its gradient fails gradcheck.
add("CrossMapLRN2d", ["3", "3, 0.5, 0.6, 2"], "noise(2, 2, 3, 3)")
add("BatchNorm1d", ["4"], "x(6, 4)")

for rank, batch in IMAGES.items():
    both, sizes = (batch, SINGLE[rank]), (3, 2, 4)[:rank]
    shared = ("4, 6, 3", f"4, 6, {sizes}, 2, 1, groups=2, bias=False", "4, 4, 2, dilation=2, groups=4")
    add(f"Conv{rank}d ConvTranspose{rank}d", shared, *both)
    modes = ("zeros", "reflect", "replicate", "circular")
    paddings = (2, "same", "valid")
    add(f"Conv{rank}d", [f"4, 2, {sizes}, 1, {pad!r}, padding_mode={m!r}" for pad in paddings for m in modes], batch)
    add(f"ConvTranspose{rank}d", ["4, 2, 3, 3, 1, 2"], batch)
    add(f"ConvTranspose{rank}d", ["4, 2, 3, 2, 1"], f"x(1, 4, *{sizes}), [2 * size for size in {sizes}]")
    add(f"MaxPool{rank}d", ["2", f"{sizes}, 2, 1", "2, 1, 0, 2, True", "3, 2, ceil_mode=True"], *both)
    add(f"MaxUnpool{rank}d", ["2", "2, 2, 0"], f"*MaxPool{rank}d(2, return_indices=True)(x(2, 3, *[4] * {rank}))")
    add(f"MaxUnpool{rank}d", ["2"], f"*MaxPool{rank}d(2, return_indices=True)(x(1, 2, *[5] * {rank})), [5] * {rank}")
    add(f"AvgPool{rank}d", ["2", f"{sizes}, 2, 1", "3, 2, 1, True, False"], *both)
    add(f"AvgPool{rank}d", ["2, divisor_override=3"] * (rank > 1), batch)
    add(f"LPPool{rank}d", ["2, 2", "4, 3, 2, True"], batch)
    add(f"AdaptiveAvgPool{rank}d AdaptiveMaxPool{rank}d", ["1", f"{sizes}", f"{(3, None, 2)[:rank]}"], *both)
    add(f"AdaptiveMaxPool{rank}d", ["3, True"], batch)
    sides = (1, 2, 0, 3, 2, 1)[: 2 * rank]
    add(f"ReflectionPad{rank}d ReplicationPad{rank}d CircularPad{rank}d ZeroPad{rank}d", ["2", f"{sides}"], *both)
    add(f"ConstantPad{rank}d", ["2, 1.5", f"{sides}, -1"], batch)
    norms = ["4", "4, 0.1, 0.3, True, True", "4, momentum=None, track_running_stats=True", "4, affine=True, bias=False"]
    add(f"BatchNorm{rank}d", [*norms, "4, affine=False", "4, track_running_stats=False"], batch)
    add(f"InstanceNorm{rank}d", norms, *both)

lookups = ["", "padding_idx=-2", "max_norm=1.0, norm_type=1.0", "sparse=True", "_weight=noise(6, 3)"]
add("Embedding", [f"6, 3, {option}" for option in (*lookups, "scale_grad_by_freq=True")], "classes(6, 4, 5)")
add("Embedding.from_pretrained EmbeddingBag.from_pretrained", ["noise(6, 3)", "noise(6, 3), False"], "classes(6, 4, 5)")
bags = [f"6, 3, {option}" for option in (*lookups, "mode='sum'", "mode='max'", "include_last_offset=True")]
add("EmbeddingBag", bags, "classes(6, 4, 5)", "classes(6, 7), tensor([0, 2, 2, 7])")
add("EmbeddingBag", ["6, 3, mode='sum'"], "classes(6, 7), tensor([0, 3]), x(7)")

add("L1Loss MSELoss SmoothL1Loss HuberLoss", REDUCTIONS, "x(3, 4), x(3, 4)")
add("MSELoss", ["size_average=False", "reduce=False"], "x(3, 4), x(3, 4)")
add("SmoothL1Loss", ["beta=0.3"], "x(3, 4), x(3, 4)")
add("HuberLoss", ["delta=0.3"], "x(3, 4), x(3, 4)")
weighted = (*REDUCTIONS, "noise(4).abs()")
by_class = ("x(5, 4), classes(4, 5)", "x(2, 4, 3, 2), classes(4, 2, 3, 2)")
add("NLLLoss NLLLoss2d CrossEntropyLoss", [*weighted, "ignore_index=2"], *by_class)
add("CrossEntropyLoss", ["label_smoothing=0.2"], by_class[0], "x(5, 4), chances(5, 4)")
add("BCELoss BCEWithLogitsLoss MultiLabelSoftMarginLoss", weighted, "chances(3, 4), chances(3, 4).detach()")
add("BCEWithLogitsLoss", ["pos_weight=noise(4).abs()"], "x(3, 4), chances(3, 4)")
add("KLDivLoss", [*REDUCTIONS, "reduction='batchmean', log_target=True"], "x(3, 4), chances(3, 4)")
add("PoissonNLLLoss", [*REDUCTIONS, "False, True, eps=0.1"], "chances(3, 4), chances(3, 4) * 3")
add("GaussianNLLLoss", [*REDUCTIONS, "full=True, eps=0.3"], "x(3, 4), x(3, 4), chances(3, 4)")
add("CTCLoss", [*REDUCTIONS, "4, 'sum', True"], "x(8, 2, 5).log_softmax(2), classes(3, 2, 3) + 1, [8, 6], [3, 2]")
add("MultiMarginLoss", [*REDUCTIONS, "2, 0.3, noise(4).abs()"], "x(5, 4), classes(4, 5)", "x(4), tensor(2)")
add("MultiLabelMarginLoss", REDUCTIONS, "x(9, 5), classes(6, 9, 5) - 1", "x(4), tensor([2, 2, -1, 0])")
add(
    "LinearCrossEntropyLoss",
    ["3, 4", "3, 4, bias=True, ignore_index=1, weight=noise(4).abs()"],
    "x(6, 3), classes(4, 6)",
)
add("LinearCrossEntropyLoss", ["3, 4, out_features=(2,), bias=True, label_smoothing=0.1"], "x(6, 3), chances(6, 4, 2)")
for rank in (2, 3):
    drawn = f"_random_samples=noise(2, 4, {rank}).sigmoid()"
    add(f"FractionalMaxPool{rank}d", [f"2, 3, {drawn}", f"2, None, 0.6, True, {drawn}"], IMAGES[rank], SINGLE[rank])
add("SoftMarginLoss", REDUCTIONS, "x(3, 4), signs(3, 4)")
add("HingeEmbeddingLoss", [*REDUCTIONS, "0.3"], "x(3, 4), signs(3, 4)")
add("MarginRankingLoss", [*REDUCTIONS, "0.3"], "x(6), x(6), signs(6)")
add("CosineEmbeddingLoss", [*REDUCTIONS, "-0.3"], "x(6, 3), x(6, 3), signs(6)")
triplets = "x(6, 3), x(6, 3), x(6, 3)"
add("TripletMarginLoss", [*REDUCTIONS, "0.5, 1, 0.1, True"], triplets)
distances = ("margin=0.5, swap=True", "distance_function=CosineSimilarity()")
add("TripletMarginWithDistanceLoss", [*REDUCTIONS, *distances], triplets)
adaptive = ("16, 12, [3, 7]", "16, 12, [4], 2.0, True")
add("AdaptiveLogSoftmaxWithLoss", adaptive, "x(9, 16), classes(12, 9)", "x(16), tensor(8)", "x(2, 16), tensor([0, 1])")

PACKED = "utils.rnn.pack_padded_sequence(x(5, 3, 3), {}, enforce_sorted={})"
sequences = ("x(5, 2, 3)", "x(5, 3)", PACKED.format([5, 3, 3], True), PACKED.format([2, 5, 3], False))
stacks = ("3, 4", "3, 4, 3, bias=False, batch_first=True", "3, 4, 2, bidirectional=True", "3, 4, 2, dropout=1.0")
add("RNN GRU LSTM", stacks, *sequences)
add("RNN", ["3, 4, 2, 'relu'"], *sequences)
add("LSTM", ["3, 4, 2, bidirectional=True, proj_size=2", "3, 4, bias=False, proj_size=1"], *sequences)
for sequence, batch in zip(sequences, ("2, ", "", "3, ", "3, "), strict=True):
    add("RNN GRU", ["3, 4, 2, bidirectional=True"], f"{sequence}, x(4, {batch}4)")
    add("LSTM", ["3, 4, 2, bidirectional=True, proj_size=2"], f"{sequence}, (x(4, {batch}2), x(4, {batch}4))")
add("RNNCell GRUCell", ["3, 4", "3, 4, False"], "x(2, 3)", "x(3)", "x(2, 3), x(2, 4)", "x(3), x(4)")
add("RNNCell", ["3, 4, nonlinearity='relu'"], "x(2, 3), x(2, 4)")
add("LSTMCell", ["3, 4", "3, 4, False"], "x(2, 3)", "x(3)", "x(2, 3), (x(2, 4), x(2, 4))", "x(3), [x(4), x(4)]")

CAUSAL = "Transformer.generate_square_subsequent_mask(4, dtype=noise().dtype)"
heads = ("8, 2", "8, 4, bias=False, batch_first=True", "8, 2, add_bias_kv=True, add_zero_attn=True")
add("MultiheadAttention", heads, "*[x(4, 3, 8)] * 3", "x(4, 8), *[x(5, 8)] * 2", "*[x(3, 3, 8)] * 3, mask(3, 3), False")
across = "x(4, 3, 8), x(5, 3, 6), x(5, 3, 2)"
masks = ("", "mask(3, 5)", "attn_mask=noise(4, 5)", "attn_mask=mask(6, 4, 5), average_attn_weights=False")
add("MultiheadAttention", ["8, 2, kdim=6, vdim=2"], *(f"{across}, {mask}" for mask in masks))
blocks = ("8, 2, 6, 0.0", "8, 2, 6, 0.0, 'gelu', 0.01, True, True, False", "8, 2, 6, 0.0, PReLU()")
add("TransformerEncoderLayer", blocks, "x(4, 4, 8)", "x(4, 8)", "x(4, 4, 8), mask(4, 4), mask(4, 4)")
add("TransformerEncoderLayer", blocks[:1], f"x(4, 3, 8), {CAUSAL}, is_causal=True")
add("TransformerDecoderLayer", blocks, "x(4, 4, 8), x(4, 4, 8)", "x(4, 4, 8), x(4, 4, 8), *[mask(4, 4)] * 4")
stack = [f"TransformerEncoderLayer({blocks[0]}), 2", f"TransformerEncoderLayer({blocks[1]}), 2, LayerNorm(8)"]
add("TransformerEncoder", stack, "x(4, 4, 8)", f"x(4, 4, 8), {CAUSAL}", "x(4, 4, 8), mask(4, 4), mask(4, 4)")
add("TransformerDecoder", [f"TransformerDecoderLayer({blocks[0]}), 2"], f"x(4, 3, 8), x(5, 3, 8), {CAUSAL}")
pairs = ("x(5, 3, 8), x(4, 3, 8)", f"x(5, 8), x(4, 8), tgt_mask={CAUSAL}")
padded = "x(5, 3, 8), x(4, 3, 8), mask(5, 5), mask(4, 4), mask(4, 5), mask(3, 5), mask(3, 4), mask(3, 5)"
add("Transformer", ["8, 2, 2, 1, 6, 0.0", "8, 2, 1, 1, 6, 0.0, 'gelu', norm_first=True, bias=False"], *pairs, padded)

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


def evaluate(source, data, **names):
    makers = {name: getattr(data, name) for name in ("x", "noise", "chances", "signs", "classes", "mask")}
    return eval(source, {**vars(data.lib.nn), **makers, "tensor": data.lib.tensor, **names})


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
