"""Single layers and operations at awkward sizes, written once against the PyTorch API.

A case takes the library and returns a step, which returns tensors for the two libraries to agree on. A step runs
forward and backward wherever there is a gradient.
"""

from workloads import floats, labels, seeded

CASES = {}


def both_ways(torch, forward, inputs, parameters=()):
    leaves = [tensor for tensor in (*inputs, *parameters) if tensor.requires_grad]
    first = forward(*inputs)
    if not first.requires_grad:
        return lambda: [forward(*inputs)]
    grad = floats(torch, 2, *first.shape)[1].to(first.dtype)

    def step():
        output = forward(*inputs)
        return [output, *torch.autograd.grad(output, leaves, grad)]

    return step


def inputs_of(torch, shapes, dtype="float32"):
    # A leading size makes inputs of one shape differ.
    drawn = [floats(torch, place + 1, *shape)[place].clone() for place, shape in enumerate(shapes)]
    return [tensor.to(getattr(torch, dtype)).requires_grad_() for tensor in drawn]


def layer(name, make, *shapes, output=lambda result: result):
    def build(torch):
        module = seeded(torch, make(torch.nn))
        return both_ways(torch, lambda *x: output(module(*x)), inputs_of(torch, shapes), module.parameters())

    CASES[name] = build


def operation(name, function, *shapes, index=None, dtype="float32"):
    """`function(torch, *inputs)`. `index` is the bound and the shape of one more input, of integers."""

    def build(torch):
        inputs = inputs_of(torch, shapes, dtype) + ([labels(torch, *index)] if index else [])
        return both_ways(torch, lambda *x: function(torch, *x), inputs)

    CASES[name] = build


def optimizer(name, kind, **settings):
    def build(torch):
        parameters = inputs_of(torch, [(517, 301), (517,), (64, 33, 3, 3), (64,)] * 3)
        for parameter in parameters:
            parameter.grad = floats(torch, *parameter.shape) / 8
        chosen = getattr(torch.optim, kind)(parameters, **settings)

        def step():
            chosen.step()
            return parameters[:1]

        return step

    CASES[f"optim/{name}"] = build


def first(result):
    return result[0]


layer("conv/3x3 odd channels", lambda nn: nn.Conv2d(37, 53, 3, padding=1), (7, 37, 29, 31))
layer("conv/3x3 wide", lambda nn: nn.Conv2d(192, 160, 3, padding=1), (5, 192, 14, 14))
layer("conv/3x3 batch 1", lambda nn: nn.Conv2d(48, 48, 3, padding=1), (1, 48, 75, 75))
layer("conv/3x3 tiny image", lambda nn: nn.Conv2d(200, 300, 3, padding=1), (13, 200, 3, 3))
layer("conv/3x3 stride 2", lambda nn: nn.Conv2d(45, 90, 3, 2, 1), (9, 45, 35, 35))
layer("conv/5x5", lambda nn: nn.Conv2d(6, 17, 5), (33, 6, 30, 30))
layer("conv/11x11 stride 4", lambda nn: nn.Conv2d(3, 48, 11, 4, 2), (3, 3, 131, 131))
layer("conv/patches", lambda nn: nn.Conv2d(3, 192, 16, 16), (5, 3, 128, 128))
layer("conv/1x1", lambda nn: nn.Conv2d(144, 24, 1), (7, 144, 28, 28))
layer("conv/1x1 stride 2", lambda nn: nn.Conv2d(100, 200, 1, 2), (7, 100, 27, 27))
layer("conv/dilated", lambda nn: nn.Conv2d(40, 40, 3, padding=3, dilation=3), (3, 40, 41, 41))
layer("conv/grouped", lambda nn: nn.Conv2d(96, 96, 3, padding=1, groups=8), (5, 96, 28, 28))
layer("conv/depthwise", lambda nn: nn.Conv2d(144, 144, 3, padding=1, groups=144), (7, 144, 28, 28))
layer("conv/depthwise stride 2", lambda nn: nn.Conv2d(96, 96, 3, 2, 1, groups=96), (5, 96, 57, 57))
layer("conv/depthwise 7x7", lambda nn: nn.Conv2d(192, 192, 7, padding=3, groups=192), (5, 192, 14, 14))
layer("conv/1-d", lambda nn: nn.Conv1d(65, 127, 5, padding=2), (11, 65, 333))
layer("conv/1-d waveform", lambda nn: nn.Conv1d(1, 32, 80, 16), (9, 1, 8000))
layer("conv/3-d", lambda nn: nn.Conv3d(9, 21, 3, padding=1), (2, 9, 13, 21, 21))
layer("conv/transposed", lambda nn: nn.ConvTranspose2d(70, 35, 4, 2, 1), (9, 70, 15, 15))
layer("conv/transposed 1-d", lambda nn: nn.ConvTranspose1d(64, 31, 16, 8, 4), (3, 64, 201))

layer("product/linear odd", lambda nn: nn.Linear(333, 517), (97, 333))
layer("product/linear batch 1", lambda nn: nn.Linear(1000, 1500), (1, 1000))
layer("product/linear narrow", lambda nn: nn.Linear(300, 7), (5001, 300))
layer("product/linear large", lambda nn: nn.Linear(768, 1500), (777, 768))
operation("product/batched", lambda _, a, b: a @ b, (37, 65, 48), (37, 48, 65))
operation("product/batched tiny", lambda _, a, b: a @ b, (5000, 4, 4), (5000, 4, 4))
operation("product/float64", lambda _, a, b: a @ b, (301, 299), (299, 303), dtype="float64")
operation("product/bfloat16", lambda _, a, b: a @ b, (515, 512), (512, 520), dtype="bfloat16")
operation("product/einsum", lambda t, a, b: t.einsum("bhid,bhjd->bhij", a, b), (3, 5, 99, 40), (3, 5, 99, 40))

layer("sequence/GRU", lambda nn: nn.GRU(100, 200), (31, 17, 100), output=first)
layer("sequence/GRU batch 1", lambda nn: nn.GRU(64, 128, 2), (100, 1, 64), output=first)
layer("sequence/LSTM both ways", lambda nn: nn.LSTM(75, 150, bidirectional=True), (41, 13, 75), output=first)
layer("sequence/LSTM batch 129", lambda nn: nn.LSTM(128, 256), (12, 129, 128), output=first)
layer("sequence/RNN", lambda nn: nn.RNN(50, 300), (50, 9, 50), output=first)
layer("sequence/LSTM cell", lambda nn: nn.LSTMCell(51, 130), (21, 51), output=first)
layer("sequence/encoder layer", lambda nn: nn.TransformerEncoderLayer(120, 4, 300, 0.0), (67, 5, 120))


def attention(torch, *qkv, causal=False):
    return torch.nn.functional.scaled_dot_product_attention(*qkv, is_causal=causal)


operation("attention/long", attention, *[(1, 3, 2049, 64)] * 3)
operation("attention/long causal", lambda *x: attention(*x, causal=True), *[(1, 3, 2049, 64)] * 3)
operation("attention/short", attention, *[(33, 6, 19, 24)] * 3)
operation("attention/one query", attention, (3, 12, 1, 64), *[(3, 12, 701, 64)] * 2)

IMAGES, ROWS, CUBE = (13, 45, 37, 37), (1031, 777), (67, 129, 93)
layer("norm/batch", lambda nn: nn.BatchNorm2d(45), IMAGES)
layer("norm/batch 1-d", lambda nn: nn.BatchNorm1d(777), ROWS)
layer("norm/batch eval", lambda nn: nn.BatchNorm2d(45).eval(), IMAGES)
layer("norm/batch small planes", lambda nn: nn.BatchNorm2d(500), (31, 500, 3, 3))
layer("norm/layer", lambda nn: nn.LayerNorm(777), ROWS)
layer("norm/layer short rows", lambda nn: nn.LayerNorm(24), (20001, 24))
layer("norm/RMS", lambda nn: nn.RMSNorm(777), ROWS)
layer("norm/group", lambda nn: nn.GroupNorm(9, 45), IMAGES)
layer("norm/instance", lambda nn: nn.InstanceNorm2d(45, affine=True), IMAGES)
operation("norm/normalize", lambda t, x: t.nn.functional.normalize(x), ROWS)

layer("pool/max 2", lambda nn: nn.MaxPool2d(2), IMAGES)
layer("pool/max 3 stride 2", lambda nn: nn.MaxPool2d(3, 2, 1), IMAGES)
layer("pool/max 1-d", lambda nn: nn.MaxPool1d(4), CUBE)
layer("pool/average 3", lambda nn: nn.AvgPool2d(3, 1, 1), IMAGES)
layer("pool/adaptive 7", lambda nn: nn.AdaptiveAvgPool2d(7), IMAGES)
layer("pool/global", lambda nn: nn.AdaptiveAvgPool2d(1), IMAGES)
layer("pool/upsample nearest", lambda nn: nn.Upsample(scale_factor=2), (5, 45, 37, 37))
layer("pool/upsample bilinear", lambda nn: nn.Upsample(scale_factor=2, mode="bilinear"), (5, 45, 37, 37))

for dim in range(3):
    operation(f"reduce/sum {dim}", lambda _, x, dim=dim: x.sum(dim), CUBE)
    operation(f"reduce/max {dim}", lambda _, x, dim=dim: x.max(dim).values, CUBE)
    operation(f"reduce/var {dim}", lambda _, x, dim=dim: x.var(dim), CUBE)
    operation(f"reduce/softmax {dim}", lambda _, x, dim=dim: x.softmax(dim), CUBE)
    operation(f"reduce/cumsum {dim}", lambda _, x, dim=dim: x.cumsum(dim), CUBE)
operation("reduce/mean of all", lambda _, x: x.mean(), CUBE)
operation("reduce/mean 0 and 2", lambda _, x: x.mean((0, 2)), CUBE)
operation("reduce/argmax", lambda _, x: x.argmax(1), ROWS)
operation("reduce/norm", lambda _, x: x.norm(dim=1), ROWS)
operation("reduce/logsumexp", lambda _, x: x.logsumexp(1), ROWS)

operation("elementwise/add a row", lambda _, a, b: a + b, ROWS, ROWS[1:])
operation("elementwise/times a column", lambda _, a, b: a * b, ROWS, (ROWS[0], 1))
operation("elementwise/times a channel", lambda _, a, b: a * b, IMAGES, (45, 1, 1))
operation("elementwise/outer difference", lambda _, a, b: a - b, (501, 1, 3), (1, 499, 3))
operation("elementwise/add a transpose", lambda _, a, b: a + b.t(), ROWS, ROWS[::-1])
operation("elementwise/bfloat16", lambda _, a, b: a * b + a, ROWS, ROWS, dtype="bfloat16")
operation("elementwise/where", lambda t, a, b: t.where(a > 0, a, b), ROWS, ROWS)
operation("elementwise/clamp", lambda _, x: x.clamp(-1, 1), ROWS)
operation("elementwise/exp and square", lambda _, x: (-(x**2)).exp(), ROWS)
for name in ("ReLU6", "GELU", "SiLU", "Sigmoid", "Tanh", "ELU", "Softplus", "Hardswish", "PReLU"):
    layer(f"elementwise/{name}", lambda nn, name=name: getattr(nn, name)(), ROWS)

operation("loss/cross entropy", lambda t, x, y: t.nn.functional.cross_entropy(x, y), ROWS, index=(777, 1031))
operation("loss/per pixel", lambda t, x, y: t.nn.functional.cross_entropy(x, y), IMAGES, index=(45, 13, 37, 37))
layer("loss/MSE", lambda nn: nn.MSELoss(), ROWS, ROWS)
layer("loss/smooth L1", lambda nn: nn.SmoothL1Loss(), ROWS, ROWS)
layer("loss/BCE with logits", lambda nn: nn.BCEWithLogitsLoss(), ROWS, ROWS)

operation("copy/transpose", lambda _, x: x.t().contiguous(), ROWS)
operation("copy/channels last", lambda _, x: x.permute(0, 2, 3, 1).contiguous(), IMAGES)
operation("copy/swap heads", lambda _, x: x.transpose(1, 2).contiguous(), (9, 131, 12, 48))
operation("copy/every other", lambda _, x: x[:, ::2].contiguous(), ROWS)
operation("copy/to bfloat16", lambda t, x: x.to(t.bfloat16), ROWS)
operation("copy/cat 0", lambda t, *x: t.cat(x), *[(343, 777)] * 3)
operation("copy/cat 1", lambda t, *x: t.cat(x, 1), *[(13, 15, 37, 37)] * 3)
operation("copy/cat short rows", lambda t, *x: t.cat(x, 1), *[(30001, 5)] * 3)
operation("copy/stack many", lambda t, *x: t.stack(x), *[(17, 65)] * 100)
operation("copy/pad", lambda t, x: t.nn.functional.pad(x, (1, 2, 1, 2)), IMAGES)
operation("copy/flip", lambda _, x: x.flip(-1), IMAGES)
operation("copy/repeat", lambda _, x: x.repeat(3, 5), (301, 177))

operation("index/rows", lambda _, x, i: x[i], ROWS, index=(1031, 1500))
operation("index/columns", lambda _, x, i: x.index_select(1, i), ROWS, index=(777, 500))
operation("index/embedding", lambda t, x, i: t.nn.functional.embedding(i, x), (10007, 100), index=(10007, 37, 129))
operation("index/gather", lambda _, x, i: x.gather(1, i), ROWS, index=(777, 1031, 301))
operation("index/pairs", lambda _, x, i: x[i[0], i[1]], ROWS, index=(777, 2, 100001))
operation("index/mask", lambda _, x: x[x > 0], ROWS)
operation("index/masked fill", lambda _, x, i: x.masked_fill(i == 0, -9.0), CUBE, index=(2, *CUBE[1:]))
operation("index/index add", lambda _, x, y, i: x.index_add(0, i, y), (2003, 65), (10007, 65), index=(2003, 10007))
operation("index/scatter add", lambda _, x, y, i: x.scatter_add(1, i, y), ROWS, (1031, 301), index=(777, 1031, 301))

operation("sort/rows", lambda _, x: x.sort().values, (301, 777))
operation("sort/columns", lambda _, x: x.sort(0).values, (777, 301))
operation("sort/one long", lambda _, x: x.sort().values, (300007,))
operation("sort/top 5", lambda _, x: x.topk(5).values, ROWS)
operation("sort/median", lambda _, x: x.median(1).values, (301, 777))
operation("sort/unique", lambda _, i: i.unique(), index=(5000, 300007))

optimizer("SGD", "SGD", lr=1e-3)
optimizer("SGD Nesterov", "SGD", lr=1e-3, momentum=0.9, nesterov=True, weight_decay=1e-4)
for name in ("Adam", "AdamW", "Adamax", "NAdam", "RAdam", "Adadelta", "Adagrad", "RMSprop"):
    optimizer(name, name, lr=1e-3)


def sparse_adam(torch):
    table = seeded(torch, torch.nn.Embedding(100003, 33, sparse=True))
    chosen = torch.optim.SparseAdam(table.parameters())
    table(labels(torch, 100003, 4099)).sum().backward()
    return lambda: [chosen.step() or table.weight[:5000]]


def lbfgs(torch):
    (point,), scale = inputs_of(torch, [(20011,)]), floats(torch, 20011).abs() + 0.1

    def loss():
        point.grad = None
        value = (scale * point * point).mean()
        value.backward()
        return value

    def step():
        point.data.fill_(1)
        torch.optim.LBFGS([point], lr=0.1, max_iter=10).step(loss)
        return [point]

    return step


CASES.update({"optim/SparseAdam": sparse_adam, "optim/LBFGS": lbfgs})


def graph(name, layout, multiply, learned=False, backward=True):
    """100,000 nodes with 64 features, and a million edges. With `learned`, the edges' weights get a gradient too."""

    def build(torch):
        nodes = 100_000
        edges = labels(torch, nodes, 2, 1_000_000)
        matrix = torch.sparse_coo_tensor(edges, floats(torch, 1_000_000), (nodes, nodes)).coalesce()
        matrix = matrix.to_sparse(layout=getattr(torch, layout)).requires_grad_(learned)
        x = floats(torch, nodes, 64).requires_grad_(backward)
        step = both_ways(torch, lambda x: multiply(torch, matrix, x), [x], [matrix])
        return lambda: [own if own.layout == torch.strided else own.detach().sum() for own in step()]

    CASES[f"sparse/{name}"] = build


def sparse_mm(*reduce):
    return lambda torch, matrix, x: torch.sparse.mm(matrix, x, *reduce)


def rebuilt_mm(torch, matrix, x):
    parts = matrix.crow_indices(), matrix.col_indices(), matrix.values()
    return torch.sparse.mm(torch.sparse_csr_tensor(*parts, matrix.shape), x)


graph("CSR forward", "sparse_csr", sparse_mm(), backward=False)
graph("CSR", "sparse_csr", sparse_mm())
graph("CSR rebuilt", "sparse_csr", rebuilt_mm)
graph("CSR learned edges", "sparse_csr", sparse_mm("sum"), learned=True)
graph("CSR mean", "sparse_csr", sparse_mm("mean"))
graph("CSR amax", "sparse_csr", sparse_mm("amax"))
graph("CSR sampled", "sparse_csr", lambda torch, matrix, x: torch.sparse.sampled_addmm(matrix, x, x.t()).values())
graph("COO forward", "sparse_coo", sparse_mm(), backward=False)
graph("COO", "sparse_coo", sparse_mm())
