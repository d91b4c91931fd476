"""Every layer with its usual options and arguments, as source text for both libraries."""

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


def evaluate(source, data, **names):
    makers = {name: getattr(data, name) for name in ("x", "noise", "chances", "signs", "classes", "mask")}
    return eval(source, {**vars(data.lib.nn), **makers, "tensor": data.lib.tensor, **names})
