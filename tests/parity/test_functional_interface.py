"""What `nn.functional` offers as a whole: names, signatures, autocast dtypes, 16-bit sums and errors."""

import inspect

import numpy as np
import pytest

import rushlight
import rushlight.nn.functional as F
from tests.parity.functional_helpers import LIBRARIES, assert_same_error, normal, torch, uniform

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

NOT_OFFERED = ("grouped_mm", "scaled_mm", "scaled_grouped_mm")
NOT_OPERATIONS = ("assert_int_or_pair", "boolean_dispatch", "handle_torch_function", "has_torch_function")
NAMES = [
    name
    for name, value in vars(torch.nn.functional).items()
    if inspect.isroutine(value) and not name.startswith(("_", *NOT_OFFERED, *NOT_OPERATIONS))
]


def parameters(function):
    """The names, kinds and defaults, or None for a function that does not declare them."""
    if not inspect.isfunction(function):
        return None
    found = inspect.signature(function).parameters
    return None if "kwargs" in found else [(item.name, item.kind, item.default) for item in found.values()]


def test_names_and_signatures():
    assert [name for name in NAMES if not hasattr(F, name)] == []
    for name in NAMES:
        ours, theirs = parameters(getattr(F, name)), parameters(getattr(torch.nn.functional, name))
        assert ours is None or theirs is None or ours == theirs, name


def vector(x):
    return x[0, 0, 0]


CALLS = {
    "affine_grid": lambda F, x: F.affine_grid(x[0, :, :2, :3], (4, 1, 2, 2)),
    "attention": lambda F, x: F.scaled_dot_product_attention(x, x, x),
    "bilinear": lambda F, x: F.bilinear(x, x, x[0]),
    "conv2d": lambda F, x: F.conv2d(x, x),
    "cosine_embedding_loss": lambda F, x: F.cosine_embedding_loss(x[0, 0], x[0, 1], vector(x).sign()),
    "cross_entropy": lambda F, x: F.cross_entropy(x, x.argmax(1)),
    "ctc_loss": lambda F, x: F.ctc_loss(x[0], x[0, 0, :, :1].long() + 1, [4] * 4, [1] * 4),
    "embedding_bag": lambda F, x: F.embedding_bag(x[0, 0].long(), x[0, 0]),
    "fold": lambda F, x: F.fold(F.unfold(x, 2), 4, 2),
    "fractional_max_pool2d": lambda F, x: F.fractional_max_pool2d(x, 2, 2),
    "multi_margin_loss": lambda F, x: F.multi_margin_loss(x[0, 0], x[0, 0].argmax(1)),
    "multilabel_margin_loss": lambda F, x: F.multilabel_margin_loss(x[0, 0], x[0, 0].argsort(1) - 1),
    "linear_cross_entropy": lambda F, x: F.linear_cross_entropy(x[0, 0], x[0, 1], x[0, 0].argmax(1)),
    "grid_sample": lambda F, x: F.grid_sample(x, x[..., :2]),
    "group_norm": lambda F, x: F.group_norm(x, 2, vector(x).float(), vector(x).float()),
    "interpolate": lambda F, x: F.interpolate(x, 3, mode="bilinear"),
    "layer_norm": lambda F, x: F.layer_norm(x, [4]),
    "linear": lambda F, x: F.linear(x, x[0, 0]),
    "local_response_norm": lambda F, x: F.local_response_norm(x, 2),
    "local_response_norm 3-d": lambda F, x: F.local_response_norm(x[0], 2),
    "max_unpool2d": lambda F, x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2),
    "multi_head": lambda F, x: F.multi_head_attention_forward(
        x[0], x[1], x[2], 4, 2, x[0, :3].flatten(0, 1), None, None, None, False, 0.0, x[0, 0], None, attn_mask=x[0, 0]
    )[1],
    "prelu": lambda F, x: F.prelu(x, vector(x)),
    "weighted mse_loss": lambda F, x: F.mse_loss(x, x.flip(0), weight=x),
}
for name in ("elu", "gelu", "glu", "gumbel_softmax", "instance_norm", "normalize", "softmax", "softplus"):
    CALLS[name] = lambda F, x, name=name: getattr(F, name)(x)
for name in ("adaptive_avg_pool", "adaptive_max_pool", "avg_pool", "max_pool"):
    for pool in (name + "2d", name + "3d"):
        CALLS[pool] = lambda F, x, pool=pool: getattr(F, pool)(x, 2)
for name in ("lp_pool2d", "lp_pool3d"):
    CALLS[name] = lambda F, x, name=name: getattr(F, name)(x, 2, 2)
for mode in ("constant", "reflect", "replicate", "circular"):
    for rank in (2, 3):
        CALLS[f"pad {mode} {rank}"] = lambda F, x, mode=mode, rank=rank: F.pad(x, (1, 1) * rank, mode)
for name in (
    *("binary_cross_entropy", "binary_cross_entropy_with_logits", "cosine_similarity", "hinge_embedding_loss"),
    *("huber_loss", "kl_div", "l1_loss", "mse_loss", "multilabel_soft_margin_loss", "pairwise_distance"),
    *("poisson_nll_loss", "smooth_l1_loss", "soft_margin_loss"),
):
    CALLS[name] = lambda F, x, name=name: getattr(F, name)(x, x.flip(0))
for name in ("gaussian_nll_loss", "margin_ranking_loss", "triplet_margin_loss", "triplet_margin_with_distance_loss"):
    CALLS[name] = lambda F, x, name=name: getattr(F, name)(x, x.flip(0), x.flip(1))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", CALLS)
def test_result_under_autocast(name, dtype):
    results = []
    for library in LIBRARIES:
        x = library.tensor(uniform(4, 4, 4, 4)).to(getattr(library, dtype))
        with library.autocast("cpu"):
            results.append(CALLS[name](library.nn.functional, x))
    ours, theirs = results
    assert str(ours.dtype) == str(theirs.dtype)
    if name != "gumbel_softmax":
        np.testing.assert_allclose(ours.float().numpy(), theirs.float().numpy(), rtol=0.03, atol=0.03)


@pytest.mark.parametrize(
    "total",
    [
        lambda ones: F.l1_loss(ones, ones * 0, reduction="sum"),
        lambda ones: F.embedding_bag(ones.long()[None], ones[:2, None], mode="sum"),
        lambda ones: F.bilinear(ones, ones[:1], ones[None, :, None]),
        lambda ones: F.fold(ones.view(1024, 1), 32, 32).sum(),
        lambda ones: rushlight.autograd.grad(F.interpolate(ones[None, None, :1], 1024).sum(), ones)[0][0],
        lambda ones: rushlight.autograd.grad(F.pad(ones[None, :1], (0, 1023), "replicate").sum(), ones)[0][0],
    ],
)
def test_bfloat16_sums_count_past_256(total):
    result = total(rushlight.ones(1024, dtype=rushlight.bfloat16, requires_grad=True))
    assert result.dtype == rushlight.bfloat16 and result.item() == 1024


def ids(*values):
    return np.array(values)


ROW, TABLE, IMAGES = uniform(4), normal(3, 4) * 9, normal(2, 3, 4, 4)
BAD_CALLS = [
    ("affine_grid", normal(1, 2, 2), (1, 1, 2, 2)),
    ("affine_grid", normal(2, 2, 3), (1, 1, 2, 2)),
    ("alpha_dropout", ROW, -0.1),
    ("batch_norm", TABLE, ROW, ROW, None, None, True, 0.1, 0.0),
    ("batch_norm", TABLE, ROW, ROW, ROW[:3], None, True),
    ("bilinear", TABLE, TABLE[:1], normal(2, 4, 4)),
    ("binary_cross_entropy", ROW + 1, ROW),
    ("binary_cross_entropy", ROW * np.nan, ROW),
    ("binary_cross_entropy", ROW, -ROW),
    ("binary_cross_entropy", ROW, ROW[:2]),
    ("binary_cross_entropy", ROW, ROW, TABLE),
    ("binary_cross_entropy_with_logits", ROW, ids(0, 1, 0, 1)),
    ("celu", ROW, 0.0, True),
    ("channel_shuffle", IMAGES, 2),
    ("cosine_embedding_loss", TABLE, TABLE, np.array(1)),
    ("cosine_similarity", TABLE, TABLE.T),
    ("cross_entropy", TABLE, ids(0, 1, 4)),
    ("ctc_loss", IMAGES[0], ids(1, 1, 1, 1), [4] * 4, [1] * 4),
    ("ctc_loss", IMAGES[0], ids(1, 1, 1), [3] * 4, [1] * 4),
    ("ctc_loss", IMAGES[0], ids(1, 1, 1, 1), [3] * 4, [1] * 4, 4),
    ("dropout", ROW, 1.5),
    ("dropout1d", ROW),
    ("dropout2d", ROW),
    ("elu", ids(1)),
    ("embedding", ids(0), TABLE, 3),
    ("embedding", ids(0, 3), TABLE),
    ("embedding", ids(0, 3), TABLE, None, 1.0),
    ("embedding_bag", ids(0), TABLE),
    ("embedding_bag", ids(0), TABLE, ids(1), 1.0),
    ("embedding_bag", ids(0, 3), TABLE, ids(0), 1.0),
    ("fold", normal(4, 3), 3, 2),
    ("gaussian_nll_loss", ROW, ROW, -ROW),
    ("glu", TABLE, 0),
    ("grid_sample", IMAGES, IMAGES),
    ("grid_sample", IMAGES, IMAGES[..., :2], "cubic"),
    ("group_norm", IMAGES, 3, ROW),
    ("hardtanh", np.uint8([1]), -1, 1),
    ("instance_norm", IMAGES, ROW[:3], ROW),
    ("instance_norm", normal(2, 3, 1)),
    ("interpolate", IMAGES),
    ("interpolate", IMAGES, (2, 2, 2)),
    ("interpolate", IMAGES, 2.5),
    ("interpolate", IMAGES, None, 0.1),
    ("interpolate", IMAGES, 2, None, "linear"),
    ("interpolate", IMAGES, 2, None, "nearest", True),
    ("local_response_norm", TABLE, 2),
    ("lp_pool2d", IMAGES, 0, 2),
    ("max_unpool1d", normal(1, 2), ids([0, 9]), 2),
    ("max_unpool1d", normal(1, 2), ids([0, 1]), 2, None, 0, [6]),
    ("mse_loss", ROW, ROW, None, None, "mean", TABLE),
    ("one_hot", ids(-1)),
    ("one_hot", ids(3), 3),
    ("pad", TABLE, (4, 0), "reflect"),
    ("pad", TABLE, (5, 0), "circular"),
    ("pad", ROW, (1, 1), "replicate"),
    ("pad", TABLE, (1, 1), "wrap"),
    ("pdist", ROW),
    ("pixel_shuffle", IMAGES, 2),
    ("pixel_unshuffle", IMAGES, 3),
    ("smooth_l1_loss", ROW, ROW, None, None, "mean", -1.0),
    ("softplus", [1.0]),
    ("unfold", IMAGES, 5),
]


@pytest.mark.parametrize("call", BAD_CALLS, ids=[call[0] for call in BAD_CALLS])
def test_bad_input(call):
    assert_same_error(*call)
