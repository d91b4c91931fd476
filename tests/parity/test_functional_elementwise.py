"""Activations and losses: kinks, extreme values, second derivatives and in-place forms."""

import numpy as np
import pytest

import rushlight
import rushlight.nn.functional as F
from tests.parity.functional_helpers import assert_same, derivatives, normal, uniform

pytestmark = [pytest.mark.any_device, pytest.mark.filterwarnings("ignore::UserWarning")]

KINKS = np.array([-20.0, -6, -3, -1, -0.5, 0, 0.5, 1, 3, 6, 20])
HUGE = np.array([-1e30, -1e4, -200, -90, -1e-30, 1e-30, 90, 200, 1e4, 1e30], dtype=np.float32)
IN_PLACE = {
    "celu": (0.7,),
    "elu": (1.3,),
    "hardsigmoid": (),
    "hardswish": (),
    "hardtanh": (-0.5, 3),
    "leaky_relu": (0.2,),
    "mish": (),
    "relu": (),
    "relu6": (),
    "rrelu": (),
    "selu": (),
    "silu": (),
    "threshold": (0.5, -2),
}
ACTIVATIONS = IN_PLACE | dict.fromkeys(["gelu", "hardshrink", "logsigmoid", "softshrink", "softsign", "tanhshrink"], ())
ACTIVATIONS["softplus"] = (2, 7)


def activation(name):
    return lambda F, x: getattr(F, name)(x, *ACTIVATIONS[name])


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation_at_kinks_and_extremes(name):
    assert_same(activation(name), KINKS, tolerance=1e-7)
    assert_same(activation(name), HUGE, tolerance=1e-6)
    assert_same(activation(name), normal(0, 3))
    assert_same(activation(name), normal(), tolerance=1e-7)
    assert_same(activation(name), np.array([np.nan, np.inf, -np.inf]), order=0)


@pytest.mark.parametrize("name", sorted(set(ACTIVATIONS) - {"hardsigmoid"}))
def test_activation_second_derivative(name):
    assert_same(activation(name), normal(30) * 3, order=2, tolerance=1e-7)


@pytest.mark.parametrize("name", ["softplus", "logsigmoid", "mish"])
def test_smooth_activation_keeps_its_curvature_at_zero(name):
    assert_same(activation(name), np.zeros(1), order=2)


@pytest.mark.parametrize("name", IN_PLACE)
def test_activation_in_place(name):
    def through_a_view(F, x):
        whole = x * 2
        part = whole[::2]
        assert getattr(F, name)(part, *IN_PLACE[name], inplace=True) is part
        if hasattr(F, name + "_"):
            getattr(F, name + "_")(other := x * 3, *IN_PLACE[name])
            return whole, other
        return whole

    assert_same(through_a_view, normal(12), tolerance=1e-7)


X, Y, CHANCES, WEIGHTS = normal(4, 5), normal(5, 4).T, uniform(4, 5), uniform(5, 4).T
SIGNS = np.sign(Y).astype(np.int64)
LOSSES = [
    ("binary_cross_entropy", (CHANCES, WEIGHTS), {}),
    ("binary_cross_entropy_with_logits", (X, CHANCES), {}),
    ("cosine_embedding_loss", (X, Y, SIGNS[:, 0]), {"margin": -0.2}),
    ("gaussian_nll_loss", (X, Y, CHANCES[:1]), {"eps": 0.4, "full": True}),
    ("hinge_embedding_loss", (X, SIGNS), {}),
    ("huber_loss", (X, Y), {"delta": 0.6}),
    ("kl_div", (X, CHANCES), {}),
    ("kl_div", (X, Y), {"log_target": True}),
    ("l1_loss", (X, Y[0]), {}),
    ("margin_ranking_loss", (X, Y, SIGNS), {"margin": 0.3}),
    ("mse_loss", (X, Y[0]), {}),
    ("multilabel_soft_margin_loss", (X, CHANCES, WEIGHTS[0]), {}),
    ("poisson_nll_loss", (CHANCES, WEIGHTS * 4), {"full": True, "log_input": False}),
    ("smooth_l1_loss", (X, Y), {"beta": 0.6}),
    ("soft_margin_loss", (X, SIGNS), {}),
    ("triplet_margin_loss", (X, Y, CHANCES), {"swap": True, "p": 3}),
]


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize(("name", "arrays", "options"), LOSSES, ids=[case[0] for case in LOSSES])
def test_loss_to_second_order(name, arrays, options, reduction):
    def loss(F, *tensors):
        return getattr(F, name)(*tensors, **options, reduction=reduction)

    assert_same(loss, *arrays, order=2, tolerance=1e-7)


@pytest.mark.parametrize("name", ["mse_loss", "l1_loss", "huber_loss"])
@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_loss_with_a_weight_for_each_element(name, reduction):
    assert_same(lambda F, x, y, weight: getattr(F, name)(x, y, weight=weight, reduction=reduction), X, Y, WEIGHTS)


@pytest.mark.parametrize("flags", [{"size_average": False}, {"reduce": False}, {"reduce": True}])
def test_deprecated_reduction_flags(flags):
    assert_same(lambda F, x, y: (F.mse_loss(x, y, **flags), F.smooth_l1_loss(x, y, **flags)), X, Y)
    assert_same(lambda F, x, y: (F.nll_loss(x, y, **flags), F.cross_entropy(x, y, **flags)), X, np.arange(4))


def test_broadcasting_a_target_warns_at_the_callers_line():
    with pytest.warns(UserWarning, match=r"\[3, 1\].*\[3\]") as caught:
        F.l1_loss(rushlight.ones(3, 1), rushlight.ones(3))
    assert caught[0].filename == __file__


def test_binary_cross_entropy_of_certain_predictions():
    chances, targets = np.array([0, 1, 0, 1, 0, 1e-20]), np.array([0, 1, 1, 0, 0.3, 1])
    assert_same(
        lambda F, x, y: F.binary_cross_entropy(x, y.detach(), reduction="none"), chances, targets, tolerance=1e-7
    )


@pytest.mark.parametrize("weighted", [False, True])
def test_logistic_loss_of_extreme_logits(weighted):
    def loss(F, x, y):
        y = y.detach()
        return F.binary_cross_entropy_with_logits(x, y, reduction="none", pos_weight=y + 2 if weighted else None)

    for target in (0, 0.25, 1):
        assert_same(loss, HUGE, np.full_like(HUGE, target), tolerance=1e-6)
        assert_same(loss, np.zeros(1), np.full(1, float(target)), order=2)


def test_soft_margin_loss_does_not_overflow():
    loss, slope, _ = derivatives(rushlight, lambda F, x, y: F.soft_margin_loss(x, y), np.float32([[-200], [1]]), 1)
    assert loss == 200 and -1 < slope[0] < 0


@pytest.mark.parametrize(
    "call",
    [
        lambda F, x: F.normalize(x),
        lambda F, x: F.cosine_similarity(x, x.detach() + 1),
        lambda F, x: F.pairwise_distance(x, x.detach(), eps=0),
        lambda F, x: F.pdist(x),
        lambda F, x: F.lp_pool1d(x, 2, 2),
        lambda F, x: F.huber_loss(x, x.detach()),
        lambda F, x: F.margin_ranking_loss(x, x.detach(), x.detach() + 1),
        lambda F, x: F.kl_div(x - 1, x.detach(), reduction="batchmean"),
        lambda F, x: F.gaussian_nll_loss(x + 1, x.detach(), x),
        lambda F, x: F.prelu(x, x[0] + 0.25),
    ],
)
def test_gradient_at_zero(call):
    assert_same(call, np.zeros((3, 4)))


def test_gumbel_softmax_draws_each_class_by_its_chance():
    rushlight.manual_seed(0)
    logits = rushlight.tensor([0.1, 0.3, 0.6]).log().requires_grad_()
    hard = F.gumbel_softmax(logits.expand(20_000, 3), tau=0.5, hard=True)
    assert set(hard.flatten().tolist()) == {0, 1}
    np.testing.assert_allclose(hard.detach().mean(0).cpu().numpy(), [0.1, 0.3, 0.6], atol=0.015)
    rushlight.manual_seed(0)
    soft = F.gumbel_softmax(logits.expand(20_000, 3), tau=0.5)
    through_hard, through_soft = (rushlight.autograd.grad(sample[:, 0].sum(), logits)[0] for sample in (hard, soft))
    assert through_hard.tolist() == through_soft.tolist() != [0, 0, 0]


def test_rrelu_draws_slopes_in_its_range():
    rushlight.manual_seed(0)
    x = rushlight.tensor([-2.0, 3.0]).repeat(1000, 1).requires_grad_()
    y = F.rrelu(x, 0.2, 0.4, training=True)
    y.sum().backward()
    slopes = x.grad[:, 0]
    assert 0.2 <= slopes.min() < 0.21 and 0.39 < slopes.max() <= 0.4
    assert (y == x * x.grad).all() and (y[:, 1] == 3).all()


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize(
    ("name", "shape", "channel_dims"),
    [
        ("dropout", (40, 50), 2),
        ("dropout1d", (2000, 3), 1),
        ("dropout1d", (40, 50, 3), 2),
        ("dropout2d", (40, 50), 2),
        ("dropout2d", (40, 50, 2, 2), 2),
        ("dropout3d", (2000, 2, 2, 2), 1),
        ("dropout3d", (40, 50, 2, 2, 2), 2),
    ],
)
def test_dropout_drops_whole_channels(name, shape, channel_dims, inplace):
    rushlight.manual_seed(0)
    leaf = rushlight.ones(shape, requires_grad=True)
    x = leaf.clone()
    y = getattr(F, name)(x, 0.75, True, inplace)
    y.sum().backward()
    channels = y.detach().cpu().numpy().reshape(np.prod(shape[:channel_dims]), -1)
    assert (channels == channels[:, :1]).all() and set(channels.flat) == {0, 4}
    assert abs(channels.mean() - 1) < 0.15 and (leaf.grad == y).all() and (y is x) == inplace
    assert (getattr(F, name)(leaf, 0.75, False) == 1).all() and (getattr(F, name)(leaf, 1.0) == 0).all()


@pytest.mark.parametrize("name", ["alpha_dropout", "feature_alpha_dropout"])
def test_alpha_dropout_gives_the_same_two_values(name):
    def extremes(F, x):
        y = getattr(F, name)(x, 0.3, True)
        return y.min(), y.max(), getattr(F, name)(x, 1.0, True), getattr(F, name)(x, 0.3)

    assert_same(extremes, np.ones((20, 20, 2)), order=0)
