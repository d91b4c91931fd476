"""The classes of `grad_fn`, against PyTorch's."""

import pytest

import rushlight as rl

torch = pytest.importorskip("torch")

# `x` and `y` are matrices, `v` is a vector, `b` a batch of matrices and `im` of images. `i` is indices, and `m` a mask.
SAME = """
x + y; x + 1; 1 + x; x - y; x - 1; 1 - x; x * y; x * 2; x / y; x / 2; -x; x ** 2; x ** y; 2 ** x; x % 2; x % y
x.fmod(2); x.fmod(y); x.div(y, rounding_mode="floor"); x.div(y, rounding_mode="trunc"); x.add(y, alpha=2); x.abs()
x.exp(); x.log(); x.log1p(); x.log2(); x.sqrt(); x.rsqrt(); x.sin(); x.cos(); x.tanh(); x.sigmoid(); x.erf()
x.square(); x.reciprocal(); x.sign(); x.floor(); x.round(); x.digamma(); x.lgamma(); x.atan2(y); x.copysign(y)
x.hypot(y); x.maximum(y); x.minimum(y); x.clamp(0, 1); x.clamp(min=0); x.clamp(y, y + 1); x.clamp_min(0)
x.clamp_max(0); x.lerp(y, 0.5); x.addcmul(y, y); x.addcdiv(y, y); T.where(m, x, y); x.masked_fill(m, 0)
x.nan_to_num(); x.logaddexp(y); x.sum(); x.sum(0); x.mean(); x.mean(0); x.prod(); x.prod(0); x.max(); x.min()
x.max(0)[0]; x.min(0)[0]; x.amax(0); x.amin(0); x.var(); x.var(0); x.std(); x.std(0); x.norm(); x.norm(dim=0)
x.logsumexp(0); x.cumsum(0); x.cumprod(0); x.median(); x.sort()[0]; x.topk(2)[0]; x.softmax(0); x.log_softmax(0)
T.linalg.norm(x); x.trace(); x @ y; x.mm(y); x @ v; v @ v; v @ x; b.bmm(b); x.addmm(x, y); b.baddbmm(b, b); v.dot(v)
x.mv(v); v.outer(v); x.inverse(); x.view(-1); x.reshape(-1); x.t().reshape(-1); x.flatten(); x.t(); x.mT
x.transpose(0, 1); x.permute(1, 0); x.unsqueeze(0); x[None].squeeze(); x[None].squeeze(0); x[None].squeeze((0, 1))
x.expand(2, 4, 4); x.repeat(2, 1); x.t().contiguous(); x.clone(); x.double(); x.view_as(y); x[0]; x[1:]; x[:, 0]
x[None]; x[...]; x[i]; x[m]; x.narrow(0, 0, 2); x.select(0, 1); x.diagonal(); x.unfold(0, 2, 1)
x.unflatten(0, (2, 2)); x.split(2)[0]; x.split([1, 3])[0]; x.chunk(2)[0]; x.unbind()[0]; T.cat([x, y])
T.stack([x, y]); x.flip(0); x.roll(1); x.tril(); x.triu(); x.gather(0, i[None]); x.index_select(0, i)
x.scatter(0, i[None], y); x.scatter_add(0, i[None], y); x.index_add(0, i, y); x.masked_select(m)
x.clone().add_(1); x.clone().mul_(y); x.clone().relu_(); x.clone().copy_(y); x.clone().fill_(1)
x.clone().masked_fill_(m, 0); F.relu(x); F.relu6(x); F.leaky_relu(x); F.gelu(x); F.silu(x); F.elu(x); F.selu(x)
F.softplus(x); F.mish(x); F.hardtanh(x); F.hardswish(x); F.hardsigmoid(x); F.logsigmoid(x); F.glu(x); F.prelu(x, v)
F.normalize(x); F.pad(x, (1, 1)); F.linear(x, y); F.linear(x, y, v); F.embedding(i, x); nn.Conv1d(4, 2, 1)(b)
nn.Conv2d(4, 2, 3)(im); nn.ConvTranspose2d(4, 2, 3)(im); nn.Conv3d(2, 2, 1)(im[None]); nn.BatchNorm1d(4)(x)
nn.BatchNorm2d(4)(im); nn.BatchNorm2d(4).eval()(im); nn.LayerNorm(4)(x); nn.GroupNorm(2, 4)(im)
nn.InstanceNorm2d(4)(im); F.max_pool2d(im, 2); F.max_pool3d(im[None], 2); F.avg_pool2d(im, 2)
F.avg_pool3d(im[None], 2); F.adaptive_avg_pool2d(im, 1); F.adaptive_avg_pool2d(im, 2); F.adaptive_max_pool2d(im, 2)
F.pixel_shuffle(im, 2); F.cross_entropy(x, i); F.cross_entropy(x, i, reduction="none")
F.cross_entropy(im, i.expand(2, 4, 4)); F.nll_loss(x, i); F.mse_loss(x, y); F.l1_loss(x, y); F.smooth_l1_loss(x, y)
F.huber_loss(x, y); F.binary_cross_entropy(x, y); F.binary_cross_entropy_with_logits(x, y)
F.kl_div(x, y, reduction="sum"); F.cosine_similarity(x, y); nn.TransformerEncoderLayer(4, 2, 8)(b)
"""


def result(library, expression):
    shapes = {"x": (4, 4), "y": (4, 4), "v": (4,), "b": (2, 4, 4), "im": (2, 4, 4, 4)}
    names = {name: library.rand(shape, requires_grad=True) for name, shape in shapes.items()}
    names |= {"i": library.arange(4), "m": library.eye(4) > 0}
    return eval(expression, {"T": library, "nn": library.nn, "F": library.nn.functional, **names})


@pytest.mark.parametrize("expression", [own for line in SAME.strip().split("\n") for own in line.split("; ")])
def test_the_node_has_pytorchs_name(expression):
    ours, theirs = result(rl, expression), result(torch, expression)
    assert type(ours.grad_fn).__name__ == type(theirs.grad_fn).__name__
    assert repr(ours).rpartition("grad_fn=")[2] == repr(theirs).rpartition("grad_fn=")[2]
