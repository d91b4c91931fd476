"""What PyTorch's operator samples leave out of the margin losses, `linear_cross_entropy` and fractional pooling."""

import math

import numpy as np
import pytest

import rushlight as rl
from rushlight import memory
from rushlight.nn import LinearCrossEntropyOptions as Options
from rushlight.nn import functional as F
from tests.parity.functional_helpers import assert_same, assert_same_error, normal, torch, uniform

CHUNKINGS = [Options(batch_chunk_size=3), Options(chunking_method="aspect_ratio:2"), Options(chunking_method=None)]


def test_margins_that_are_met_exactly_and_classes_that_are_masked():
    scores = np.array([[2, 1, 1, 3, -math.inf], [0, 0, -1, 1, 0], [1, 2, 3, 4, 5.0]])
    labels = np.array([[0, 3, -1, 2, 2], [1, 1, 0, 3, -1], [-1, 0, 0, 0, 0]])
    assert_same(lambda F, x, y: F.multilabel_margin_loss(x, y, reduction="none"), scores, labels)
    assert_same(lambda F, x, y: F.multi_margin_loss(x, y, reduction="none"), scores, labels[:, 1])


def peak_of(function):
    memory.reset_peak()
    before = memory.stats()["live_bytes"]
    function()
    return memory.stats()["peak_bytes"] - before


def test_many_labels_take_no_memory_for_their_pairs():
    scores, labels = rl.tensor(normal(2, 4000), requires_grad=True), rl.arange(4000).expand(2, -1) // 2
    assert peak_of(lambda: F.multilabel_margin_loss(scores, labels).backward()) < 50 * scores.nbytes


@pytest.mark.parametrize("options", CHUNKINGS, ids=str)
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("target", [np.arange(14).reshape(7, 2) % 5, uniform(7, 5, 2)], ids=["classes", "chances"])
def test_chunks_give_the_whole_loss_and_two_derivatives(options, reduction, target):
    def call(functions, x, matrix, bias, target):
        return functions.linear_cross_entropy(
            x,
            matrix,
            target,
            linear_bias=bias,
            weight=x.new_tensor([1, 2, 0.5, 3, 1]),
            reduction=reduction,
            ignore_index=None if target.is_floating_point() else 3,
            label_smoothing=0.1,
            options=options if functions is F else None,
        )

    assert_same(call, normal(7, 4), normal(5, 2, 4), normal(5, 2), target, order=2)


@pytest.mark.parametrize("options", [Options(), Options(batch_chunk_size=64)], ids=str)
def test_chunks_bound_the_memory(options):
    x, matrix = (rl.tensor(normal(*shape), dtype=rl.float32, requires_grad=True) for shape in ((4096, 4), (4096, 4)))
    peak = peak_of(lambda: F.linear_cross_entropy(x, matrix, rl.arange(4096), options=options).backward())
    assert peak < 4096 * 4096 * 4 / 2


@pytest.mark.parametrize("policy", ["accurate", "compact"])
def test_chunks_in_16_bits_and_under_autocast(policy):
    x, matrix, target = rl.tensor(normal(9, 4)).float(), rl.tensor(normal(5, 4)).float(), rl.arange(9) % 5
    options, exact = Options(batch_chunk_size=2, acc_policy=policy), F.linear_cross_entropy(x, matrix, target).item()
    narrow = F.linear_cross_entropy(x.bfloat16(), matrix.bfloat16(), target, options=options)
    with rl.autocast("cpu"):
        mixed = F.linear_cross_entropy(x.bfloat16(), matrix, target, options=options)
    assert (narrow.dtype, mixed.dtype) == (rl.bfloat16, rl.float32)
    assert [narrow.item(), mixed.item()] == pytest.approx([exact] * 2, rel=0.02)


@pytest.mark.parametrize(
    "setting", [{"batch_chunk_size": 0}, {"chunking_method": "aspect_ratio:0"}, {"acc_policy": ""}]
)
def test_bad_options(setting):
    for library in (rl, torch):
        with pytest.raises(ValueError):
            library.nn.LinearCrossEntropyOptions(**setting)


@pytest.mark.parametrize("rank", [2, 3])
def test_a_seed_gives_pytorchs_windows(rank):
    def call(functions, x):
        (rl if functions is F else torch).manual_seed(0)
        return getattr(functions, f"fractional_max_pool{rank}d")(x, 2, output_ratio=(0.7,) * rank, return_indices=True)

    assert_same(call, normal(2, 3, *[11, 9, 8][:rank]).round())


@pytest.mark.parametrize(
    "call",
    [
        ("multi_margin_loss", normal(2, 3), np.array([0, 3])),
        ("multi_margin_loss", normal(2, 3), np.array([0])),
        ("multi_margin_loss", normal(2, 3), np.array([0, 1]), 3),
        ("multi_margin_loss", normal(2, 3), np.array([0, 1]), 1, 1.0, normal(2)),
        ("multi_margin_loss", normal(2, 0), np.array([0, 0])),
        ("multilabel_margin_loss", normal(2), np.array([0, -2])),
        ("multilabel_margin_loss", normal(2, 2), np.array([0, 1])),
        ("linear_cross_entropy", normal(2, 3), normal(4, 2), np.array([0, 1])),
        ("fractional_max_pool2d", normal(1, 4, 4), 2),
        ("fractional_max_pool2d", normal(1, 4, 4), 2, 4),
        ("fractional_max_pool2d", normal(1, 4, 4), 2, 2, None, False, uniform(1, 2, 2)),
        ("fractional_max_pool3d", normal(1, 4, 4, 4), 5, 1),
    ],
    ids=lambda call: call[0],
)
def test_mistakes(call):
    assert_same_error(*call)


def test_factory_kwargs():
    for nn in (rl.nn, torch.nn):
        assert nn.factory_kwargs(None) == {}
        assert nn.factory_kwargs({"dtype": 1, "factory_kwargs": {"device": 2}}) == {"dtype": 1, "device": 2}
        for wrong in ({"size": 1}, {"dtype": 1, "factory_kwargs": {"dtype": 2}}):
            with pytest.raises(TypeError):
                nn.factory_kwargs(wrong)
