"""Models for the tests of tracing and of ONNX export."""

import io
import math
from collections import deque

import numpy

import rushlight as rl
import rushlight.nn.functional as F
from examples.keyword_spotting.export import KeywordSpotter
from rushlight import nn


class Tagger(nn.Module):
    def __init__(self, width=16):
        super().__init__()
        self.embedding = nn.Embedding(50, width, padding_idx=0)
        self.lstm = nn.LSTM(width, width, 2, batch_first=True, bidirectional=True, dropout=0.1)
        self.head = nn.Linear(2 * width, 4)

    def forward(self, words):
        steps, (hidden, _) = self.lstm(self.embedding(words))
        return self.head(steps), hidden[-1]


class Block(nn.Module):
    def __init__(self, width, heads, context, fused):
        super().__init__()
        self.heads, self.fused = heads, fused
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width), nn.Dropout(0.1))
        self.register_buffer("visible", rl.ones(context, context).tril().view(1, 1, context, context))

    def forward(self, x):
        B, T, C = x.size()
        q, k, v = (
            t.view(B, T, self.heads, C // self.heads).transpose(1, 2) for t in self.qkv(self.norm1(x)).split(C, 2)
        )
        if self.fused:
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        else:
            scores = q @ k.transpose(-2, -1) * k.size(-1) ** -0.5
            mixed = scores.masked_fill(self.visible[:, :, :T, :T] == 0, float("-inf")).softmax(-1) @ v
        x = x + self.merge(mixed.transpose(1, 2).contiguous().view(B, T, C))
        return x + self.mlp(self.norm2(x))


class GPT(nn.Module):
    def __init__(self, width=32, context=24):
        super().__init__()
        self.context = context
        self.words, self.places = nn.Embedding(50, width), nn.Embedding(context, width)
        self.blocks = nn.Sequential(*(Block(width, 4, context, fused) for fused in (True, False)))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, 50, bias=False)
        self.head.weight = self.words.weight

    def forward(self, words):
        assert words.size(1) <= self.context
        x = self.words(words) + self.places(rl.arange(words.size(1), device=words.device))
        return self.head(self.norm(self.blocks(x)))


def reloaded(traced, **options):
    traced.save(file := io.BytesIO(), **options)
    return rl.jit.load(io.BytesIO(file.getvalue()))


def settled(model, example):
    """In eval mode, with batch-norm statistics that are not the initial ones."""
    with rl.no_grad():
        model.train()(example)
    return model.eval()


def words(*shape):
    return rl.randint(1, 50, shape)


def resnet18():
    from rushlight.vision import models

    return models.resnet18(num_classes=10)


# A model, a maker of inputs, the traced shape, and other shapes.
NETWORKS = {
    "keyword spotter": (KeywordSpotter, rl.randn, (1, 101, 40), [(3, 101, 40), (2, 50, 40)]),
    "ResNet-18": (resnet18, rl.randn, (2, 3, 64, 64), [(1, 3, 64, 64), (3, 3, 40, 56)]),
    "LSTM": (Tagger, words, (2, 7), [(1, 1), (5, 30)]),
    "GPT": (GPT, words, (2, 8), [(1, 1), (3, 24)]),
}


def as_list(result):
    if isinstance(result, dict):
        result = list(result.values())
    return [leaf for item in result for leaf in as_list(item)] if isinstance(result, tuple | list) else [result]


def assert_same_bits(found, wanted):
    for ours, theirs in zip(as_list(found), as_list(wanted), strict=True):
        assert type(ours) is type(theirs) or isinstance(ours, rl.Tensor)
        if isinstance(theirs, rl.Tensor):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            ours, theirs = (t.detach().contiguous().flatten().view(rl.uint8).tolist() for t in (ours, theirs))
        assert ours == theirs


def _written_through_views(x):
    y = x.clone()
    row, flat = y[0], y.view(-1)
    y[:, 1] += 2
    row.mul_(3)
    y.transpose(1, 2)[-1, 0] = 7
    y[y < -1] = 0
    flat[::5].zero_()
    return y, row + 1


def _filled_in_a_loop(x):
    out = rl.zeros(x.size(0), 3, x.size(2))
    for step in range(3):
        out[:, step] = x[:, step] * step
    return out


def _packed(layer):
    def run(x):
        lengths = rl.arange(x.size(0)) % x.size(1) + 1
        packed = nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        steps, (hidden, _) = layer(packed)
        return nn.utils.rnn.pad_packed_sequence(steps, batch_first=True), hidden

    return run


def _with_mask(layer):
    def run(x):
        causal = nn.Transformer.generate_square_subsequent_mask(x.size(1))
        return layer(x, causal, x[:, :, 0].cumsum(1) * 0 + (rl.arange(x.size(1)) > 3) * -1e9)

    return run


def idioms():
    """Functions of a (batch, length, 8) tensor, in which the batch size and the length must both stay free."""
    rl.manual_seed(0)
    scale, filters, table = rl.randn(8), rl.randn(4, 1, 3, 3), rl.randn(50, 6)
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2).eval()
    transformer = nn.Transformer(8, 2, 1, 1, 16, batch_first=True).eval()
    attention = nn.MultiheadAttention(8, 2, batch_first=True, add_bias_kv=True).eval()
    gru, rnn = nn.GRU(8, 5, 2, bidirectional=True), nn.RNN(8, 5, nonlinearity="relu", bias=False)
    cell, projected = nn.LSTMCell(8, 4), nn.LSTM(8, 6, proj_size=3)

    def image(x):
        return x.unsqueeze(1)

    def codes(x):
        return (x.abs() * 7).long() % 50

    return {
        "view by size": lambda x: x.view(x.size(0), -1),
        "unpacked shape": lambda x: x.reshape(*x.shape[:-1], 2, x.shape[-1] // 2).view(x.shape),
        "joined shapes": lambda x: rl.ones(x.shape[:1] + rl.Size([2, x.size(1)])).sum(1) / x.shape.numel(),
        "size arithmetic": lambda x: x * (x.size(0) / 3) + x.size(1) ** 2 - (-x.size(1) // 2) + x.numel() % 7,
        "size on the left": lambda x: x.size(1) * x - (2 - x.size(0)) / (x.abs() + 1),
        "rounded size": lambda x: x[:, : math.ceil(x.size(1) / 2)][:, : round(x.size(1) * 0.3) + 1],
        "size in a tensor": lambda x: x.sum() + rl.tensor([[x.size(0), 1], deque([2.5, x.size(1)])]),
        "factories": lambda x: x.new_ones(x.size(0), 1, 1) + rl.full_like(x, 2) + rl.arange(0.5, x.size(1))[:, None],
        "slices": lambda x: (x[:, 1:], x[..., ::3], x[-1, None, : x.size(1) - 1], x[:, x.size(1) // 2]),
        "tensor indices": lambda x: (x[rl.arange(x.size(0)), x[:, :, 0].argmax(1)], x[[0, -1], :, [1, 2]], x[x > 0.5]),
        "size in an index list": lambda x: x[:, [0, x.size(1) - 1]],
        "item": lambda x: x / x.abs().max().item() + x[:, : (x[0, :, 0] > -9).sum()].mean(),
        "in place": lambda x: F.hardtanh(x.exp().add_(1).relu_().masked_fill_(x > 1, 0).clamp_(max=3), 0, 2, True),
        "views written": _written_through_views,
        "filled in a loop": _filled_in_a_loop,
        "data": lambda x: x.data * 2 + nn.Parameter(x + 1) + rl.Tensor(x) + rl.tensor(x) + rl.as_tensor(x),
        "numpy constants": lambda x: (
            x * numpy.float32(2) + numpy.ones(8, "float32") + rl.from_numpy(numpy.ones(8, "f"))
        ),
        "local constant": lambda x: rl.tensor([1.0, 2.0]).add_(x.mean()),
        "splits": lambda x: (*x.chunk(3, -1), *x.split([1, x.size(1) - 1], 1), *x.unbind(2), x.narrow(1, -2, 2)),
        "joins": lambda x: (
            rl.cat([x, x.long()], 1),
            rl.stack([x, -x], -1),
            x.repeat(2, 1, 1),
            x.flip(1),
            x.roll(1, 1),
        ),
        "expand": lambda x: (
            x[:, :1].expand(-1, x.size(1), -1),
            scale.expand_as(x),
            x.unflatten(2, (-1, 2)).flatten(1, 2),
        ),
        "windows": lambda x: (x.unfold(1, 2, 2), x.diagonal(1, 1, 2), x.triu(1), x.tril(), x[:, :1].squeeze(1)),
        "padding": lambda x: (
            F.pad(x, (1, -2, 2, 0), value=3),
            F.pad(x, (2, 1), "reflect"),
            F.pad(x, (1, 1), "replicate"),
        ),
        "reductions": lambda x: (
            x.sum(1),
            x.mean(),
            x.var(1),
            x.std((0, 1), False),
            x.amax(1, True),
            x.min(1),
            x.prod(2),
        ),
        "truths": lambda x: (
            (x > 0).any(1),
            (x > -1).all(),
            (x > 0) & ~(x >= 1) | (x == 0),
            (x < 0).sum(),
            (x != 0).max(),
        ),
        "order": lambda x: (x.topk(2, 1), x.sort(1, True), x.argsort(), x.argmin(), x.cumsum(1), x.nonzero()),
        "division": lambda x: (
            x // 0.3,
            x % -0.7,
            codes(x) // -3,
            codes(x) % -4,
            x.div(2, rounding_mode="trunc"),
            x.fmod(1),
        ),
        "functions": lambda x: (x.abs().log1p(), x.expm1(), x.atan2(scale), x.erf(), 2**x, x.abs().rsqrt(), x.round()),
        "activations": lambda x: [
            f(x) for f in (F.gelu, F.silu, F.elu, F.selu, F.mish, F.softplus, F.hardswish, F.relu6, F.logsigmoid, F.glu)
        ],
        "more activations": lambda x: (
            F.gelu(x, approximate="tanh"),
            F.leaky_relu(x),
            F.celu(x, 2),
            F.softplus(x, 2, 1),
            F.hardsigmoid(x),
            x.log_softmax(1),
            x.logsumexp(1),
        ),
        "norms": lambda x: (F.layer_norm(x, x.shape[1:]), F.rms_norm(x, (8,), scale), F.normalize(x, dim=1), x.norm()),
        "channel norms": lambda x: (F.group_norm(x.mT, 2, scale), F.instance_norm(x.mT), F.local_response_norm(x, 2)),
        "products": lambda x: (
            rl.einsum("bld,bmd->blm", x, x),
            x.bmm(x.mT),
            x @ scale,
            F.cosine_similarity(x, x.flip(1)),
        ),
        "gather": lambda x: (
            x.gather(2, codes(x) % 8),
            x.scatter(2, x.argmax(2, True), 5),
            x.index_select(1, rl.tensor([1])),
        ),
        "scatter add": lambda x: rl.zeros_like(x).scatter_add_(2, codes(x) % 8, x),
        "one hot": lambda x: F.one_hot(codes(x), 50),
        "bags": lambda x: F.embedding_bag(codes(x)[:, :, 0], table),
        "convolutions": lambda x: (
            F.conv2d(image(x), filters, None, 2, 1),
            F.conv2d(image(x), filters[..., :2], padding="same", dilation=(2, 1)),
            F.conv_transpose2d(image(x), filters.transpose(0, 1), scale[:4], 2, 1, 1),
            F.conv1d(x[0].T, filters.view(4, 9)[:, :8, None]),
        ),
        "pools": lambda x: (
            F.max_pool2d(image(x), 3, 2, 1),
            F.max_pool2d(image(x), 2, 2, 1, ceil_mode=True),
            F.avg_pool2d(image(x), 3, 2, 1),
            F.avg_pool2d(image(x), 3, 2, 1, True),
            F.avg_pool2d(image(x), 3, 3, 1, True, False),
            F.avg_pool1d(x, 3, ceil_mode=True),
        ),
        "adaptive pools": lambda x: (
            F.adaptive_avg_pool2d(image(x), (3, None)),
            F.adaptive_max_pool2d(image(x), 3),
            F.adaptive_avg_pool1d(x, 4),
            F.adaptive_max_pool2d(x, 1),
        ),
        "resizing": lambda x: (
            F.interpolate(image(x), scale_factor=2),
            F.interpolate(image(x), scale_factor=1.5, mode="bilinear"),
            F.interpolate(image(x[:, ::2]), size=(x.size(1) + 1, 5), mode="bicubic", align_corners=True),
            F.pixel_shuffle(x.mT[..., None], 2),
        ),
        "losses": lambda x: (
            F.cross_entropy(x.mT, codes(x)[..., 0] % 8),
            F.mse_loss(x, x.sin()),
            F.huber_loss(x, -x, delta=0.7),
            F.l1_loss(x, x.cos()),
        ),
        "attention": lambda x: (
            F.scaled_dot_product_attention(x, x[:, 1:], x[:, 1:], x[:, :, :1] > 0),
            F.scaled_dot_product_attention(
                *(x.unflatten(2, (n, -1))[..., :2].transpose(1, 2) for n in (4, 2, 2)), enable_gqa=True
            ),
        ),
        "multi-head attention": lambda x: attention(x, x * 2, x * 3),
        "encoder": _with_mask(encoder),
        "transformer": lambda x: transformer(x, x[:, 1:]),
        "gru": gru,
        "rnn": rnn,
        "cell": lambda x: cell(x[:, 1], cell(x[:, 0])),
        "projected lstm": projected,
        "packed lstm": _packed(nn.LSTM(8, 5, bidirectional=True)),
        "out": lambda x: (rl.add(x, 1, out=rl.empty(0)), rl.max(x, 1, out=(rl.empty(0), rl.empty(0, dtype=rl.int64)))),
        "reshaped in place": lambda x: x.clone().unsqueeze_(0).transpose_(1, 2).flatten(1),
        "strides": lambda x: x.as_strided((x.size(0), 2), (x.stride(0), 1)),
        "legacy constructors": lambda x: rl.FloatTensor(x.size(0), 2).fill_(1) + rl.Tensor([x.size(1)]),
        "sparse inside": lambda x: x[0].to_sparse().to_dense(),
    }
