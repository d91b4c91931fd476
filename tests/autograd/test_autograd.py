import threading

import pytest

import rushlight as rl
from rushlight import nn
from rushlight.autograd import Function, grad
from rushlight.autograd.function import once_differentiable
from rushlight.testing import assert_close
from rushlight.utils.checkpoint import CheckpointError, checkpoint, checkpoint_sequential

pytestmark = pytest.mark.any_device


def leaf(*values):
    return rl.tensor(values, dtype=rl.float64, requires_grad=True)


class Cube(Function):
    @staticmethod
    def forward(ctx, x, factor=1):
        ctx.save_for_backward(x)
        ctx.factor = factor
        return factor * x**3

    @staticmethod
    def backward(ctx, gradient):
        (x,) = ctx.saved_tensors
        return 3 * ctx.factor * x**2 * gradient, None


def test_gradients_accumulate_in_one_object():
    x = leaf(1, 2)
    (x * x).sum().backward()
    first = x.grad
    (x * 3).sum().backward()
    assert x.grad is first
    assert first.tolist() == [5, 7]
    x.grad.data = x.grad.data / 2
    assert x.grad.tolist() == [2.5, 3.5]


def test_a_new_gradient_is_kept_without_a_copy():
    x, addresses = leaf(1, 2), []
    x.register_hook(lambda gradient: addresses.append(gradient.data_ptr()))
    (x * 3).sum().backward()
    assert addresses == [x.grad.data_ptr()]


@pytest.mark.parametrize("make", [lambda: leaf(5, 6), lambda: leaf(5, 6) * 1])
def test_a_gradient_from_a_hook_brings_no_history(make):
    x = leaf(1, 2)
    x.register_hook(lambda _: rl.enable_grad()(make)())
    (x * 3).sum().backward()
    assert x.grad.tolist() == [5, 6]
    assert not x.grad.requires_grad


def test_a_given_gradient_stays_the_callers():
    x, given = leaf(1, 2), leaf(3, 4).detach()
    for _ in range(2):
        x.view(2).backward(given)
    assert (given.tolist(), x.grad.tolist()) == ([3, 4], [6, 8])


def test_two_leaves_never_share_a_gradient():
    a, b, weights = leaf(1, 2), leaf(3, 4), rl.ones(2, dtype=rl.float64)
    (a + b).backward(weights)
    a.grad.mul_(5)
    assert b.grad.tolist() == weights.tolist() == [1, 1]


def test_changing_a_saved_value_is_an_error_unless_done_through_data():
    x = leaf(1, 2)
    y = x.exp()
    y[0] = 0
    with pytest.raises(RuntimeError, match=r"ExpBackward0 .* modified by an inplace operation"):
        y.sum().backward()
    y = x * x
    x.data.add_(1)
    y.sum().backward()
    assert x.grad.tolist() == [4, 6]


@pytest.mark.parametrize(
    "write", [lambda x: x.add_(1), lambda x: x[0].zero_(), lambda x: x.clamp_(0), lambda x: x.t_()]
)
def test_a_trained_leaf_is_written_only_under_no_grad(write):
    x = leaf(-1, 2)
    with pytest.raises(RuntimeError, match="leaf tensor that requires grad"):
        write(x)
    assert x.tolist() == [-1, 2]
    with rl.no_grad():
        write(x)
    assert x.requires_grad and x.is_leaf


def test_a_view_from_no_grad_cannot_take_a_recorded_write():
    y = leaf(1, 2) * 2
    with rl.no_grad():
        view = y[:1]
    with pytest.raises(RuntimeError, match="view made under no_grad"):
        view.mul_(2)


def test_a_second_backward_needs_retain_graph():
    x = leaf(3)
    y = x * x
    y.backward(retain_graph=True)
    y.backward()
    assert x.grad.item() == 12
    with pytest.raises(RuntimeError, match="second time"):
        y.backward()


def test_backward_refuses_what_has_no_gradient():
    with pytest.raises(RuntimeError, match="does not require grad"):
        rl.ones(1).backward()
    with pytest.raises(RuntimeError, match=r"shape \[2\] is not a scalar"):
        leaf(1, 2).backward()
    with pytest.raises(RuntimeError, match="cannot be the gradient"):
        leaf(1, 2).backward(rl.ones(3))
    with pytest.raises(RuntimeError, match="floating-point"):
        rl.arange(3).requires_grad_()


def test_grad_returns_gradients_and_touches_nothing_else():
    x, unused = leaf(2), leaf(1)
    middle = x * 3
    assert [g.item() for g in grad(middle * middle, [x, middle])] == [36, 12]
    assert x.grad is None
    with pytest.raises(RuntimeError, match="allow_unused"):
        grad(x * 2, unused)
    assert grad(x * 2, unused, allow_unused=True) == (None,)
    assert grad(x * 2, unused, materialize_grads=True)[0].tolist() == [0]
    (x * unused).backward(inputs=[unused])
    assert x.grad is None and unused.grad.item() == 2
    v = leaf(1, 2)
    assert grad(v * v, v, rl.eye(2), is_grads_batched=True)[0].tolist() == [[2, 0], [0, 4]]


def test_hooks_see_and_replace_gradients():
    x, seen = leaf(1), []
    y = x * 2
    y.retain_grad()
    y.register_hook(lambda gradient: gradient * 10)
    removed = x.register_hook(lambda gradient: gradient * 0)
    x.register_hook(lambda gradient: seen.append(gradient.item()))
    x.register_post_accumulate_grad_hook(lambda tensor: seen.append(tensor.grad.item() + 1))
    removed.remove()
    (y * 3).backward()
    assert (y.grad.item(), x.grad.item(), seen) == (30, 60, [60, 61])


def test_a_hooks_exception_arrives_unchanged():
    x = leaf(1)
    x.register_hook(lambda gradient: {}["missing"])
    with pytest.raises(KeyError, match="missing"):
        (x * 2).backward()
    assert rl.is_grad_enabled()


def test_retain_grad_follows_in_place_changes():
    y = leaf(1) * 2
    y.retain_grad()
    y.mul_(5)
    y.backward()
    assert y.grad.item() == 1


def test_mode_switches_nest_and_decorate():
    x = leaf(1)

    @rl.no_grad
    def stream():
        yield (x * 2).requires_grad
        with rl.enable_grad():
            yield (x * 2).requires_grad

    values = stream()
    assert not next(values) and rl.is_grad_enabled() and next(values)
    with rl.inference_mode(), rl.enable_grad():
        assert rl.is_inference_mode_enabled() and not (x * 2).requires_grad
    with rl.set_grad_enabled(False):
        assert not rl.is_grad_enabled()
    frozen = rl.set_grad_enabled(False)(lambda: x * 2)
    assert rl.is_grad_enabled() and not frozen().requires_grad


def test_threads_add_up_gradients_of_one_leaf():
    x = rl.ones(20_000, requires_grad=True)
    threads = [threading.Thread(target=lambda: [(x * 2).sum().backward() for _ in range(100)]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (x.grad == 800).all()


def test_function_differentiates_twice():
    x = leaf(2)
    y = Cube.apply(x, 2)
    assert y.grad_fn.name() == "CubeBackward"
    (slope,) = grad(y, x, create_graph=True)
    assert (slope.item(), grad(slope, x)[0].item()) == (24, 24)


def test_function_with_several_outputs_and_a_separate_setup():
    class Parts(Function):
        @staticmethod
        def forward(x, scale=2):
            return x * scale, "text", x * 3, x.floor()

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.scale = inputs[1]
            ctx.mark_non_differentiable(output[3])
            ctx.set_materialize_grads(False)

        @staticmethod
        def backward(ctx, scaled, text, tripled, floor):
            assert text is tripled is floor is None
            return scaled * ctx.scale, None

    x = leaf(1.5)
    scaled, text, tripled, floor = Parts.apply(x, scale=4)
    assert text == "text" and tripled.requires_grad and not floor.requires_grad
    scaled.backward()
    assert x.grad.item() == 4


def test_function_that_works_in_place_or_returns_its_input():
    class Exp(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x.exp_())
            ctx.save_for_backward(x)
            return x

        @staticmethod
        def backward(ctx, gradient):
            return gradient * ctx.saved_tensors[0]

    class Reverse(Function):
        forward = staticmethod(lambda ctx, x: x.view_as(x))
        backward = staticmethod(lambda ctx, gradient: -gradient)

    x = leaf(0, 1)
    y = x * 1
    Exp.apply(y[1:])
    reversed_y = Reverse.apply(y)
    with pytest.raises(RuntimeError, match="custom Function"):
        reversed_y.add_(1)
    reversed_y.sum().backward()
    assert x.grad.tolist() == pytest.approx([-1, -rl.e])


def test_function_faults_are_named():
    class Forgetful(Function):
        forward = staticmethod(lambda ctx, x, y: x * y)
        backward = staticmethod(lambda ctx, gradient: gradient)

    class Once(Cube):
        backward = staticmethod(once_differentiable(Cube.backward))

    with pytest.raises(RuntimeError, match="ForgetfulBackward returned 1 gradients for 2 inputs"):
        Forgetful.apply(leaf(1), leaf(2)).backward()
    x = leaf(2)
    with pytest.raises(RuntimeError, match="twice"):
        grad(Once.apply(x), x, create_graph=True)[0].backward()


def test_detect_anomaly_names_the_forward_line():
    x = leaf(0)
    with rl.autograd.detect_anomaly():
        y = x.sqrt() * 0  # the culprit
        with pytest.raises(RuntimeError, match=r"(?s)SqrtBackward0 returned nan.*the culprit"):
            y.backward()
    assert not rl.is_anomaly_enabled()


def test_checkpoint_gives_the_same_gradients_in_less_memory(no_collector, device):
    model = nn.Sequential(*(layer for _ in range(8) for layer in (nn.Linear(32, 32), nn.Tanh(), nn.Dropout(0.2))))
    x = rl.randn(512, 32)

    def measure(forward):
        rl.manual_seed(0)
        before = rl.memory.stats(device)["live_bytes"]
        loss = forward().sum()
        kept = rl.memory.stats(device)["live_bytes"] - before
        return grad(loss, list(model.parameters())), kept, rl.rand(1)

    plain, plain_bytes, plain_next = measure(lambda: model(x))
    for forward in (lambda: checkpoint(model, x, use_reentrant=False), lambda: checkpoint_sequential(model, 4, x)):
        gradients, kept, following = measure(forward)
        assert_close((gradients, following), (plain, plain_next), rtol=0, atol=0)
        assert kept < plain_bytes / 2


def test_checkpoint_notices_a_function_that_changes():
    steps = iter([rl.exp, lambda x: x.exp().exp()])
    with pytest.raises(CheckpointError):
        checkpoint(lambda x: next(steps)(x), leaf(1), early_stop=False).backward()
    x = leaf(1) * 1
    y = checkpoint(rl.sin, x)
    x.add_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        y.backward()


def test_a_gradient_penalty_through_convolution_batch_norm_and_lstm_trains():
    rl.manual_seed(0)
    features, lstm = nn.Sequential(nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.LeakyReLU(0.2)), nn.LSTM(4, 4)
    optimizer = rl.optim.Adam([*features.parameters(), *lstm.parameters()], lr=0.02)
    x, penalties = rl.randn(8, 2, 6, requires_grad=True), []
    for _ in range(40):
        (slope,) = grad(lstm(features(x).permute(2, 0, 1))[0].sum(), x, create_graph=True)
        penalty = ((slope.flatten(1).norm(dim=1) - 1) ** 2).mean()
        optimizer.zero_grad()
        penalty.backward()
        optimizer.step()
        penalties.append(penalty.item())
    assert penalties[-1] < penalties[0] / 5


def test_a_result_whose_data_was_replaced_is_refused_in_backward():
    image = rl.ones(1, 1, 4, 4, requires_grad=True) * 1
    image.data = rl.ones(2, 8, 16, 16)
    with pytest.raises(RuntimeError, match=r"for an input of shape \[1, 1, 4, 4\]"):
        rl.conv2d(image, rl.ones(8, 8, 3, 3)).sum().backward()


def test_saved_tensors_may_come_back_with_other_strides_and_dtypes():
    def gradient():
        x = leaf([1, -2, 4], [3, 5, -1])
        return grad((nn.functional.layer_norm(x, (3,), x[0] * 2).relu() * x).sum(), x)

    expected = gradient()
    with rl.autograd.graph.saved_tensors_hooks(lambda t: t.double(), lambda t: rl.stack([t, t + 7], -1)[..., 0]):
        assert_close(gradient(), expected)


def test_hooks_as_scripts_write_them():
    def clip(gradient):
        gradient.data = gradient.data.view(-1).clamp(-1, 1)

    x, seen = leaf(1, 2), []
    x.register_hook(clip)
    x.register_post_accumulate_grad_hook(lambda tensor: seen.append(tensor is x))
    temporary = leaf(3)
    temporary.register_hook(lambda gradient: seen.append(gradient.item()))
    loss = x.sum() * 5 + temporary * 2
    del temporary
    loss.backward()
    assert x.grad.tolist() == [1, 1] and sorted(seen) == [True, 2]


def test_a_functions_view_is_refused_once_its_base_has_changed():
    class Reverse(Function):
        forward = staticmethod(lambda ctx, x: x.view_as(x))
        backward = staticmethod(lambda ctx, gradient: -gradient)

    base = leaf(1) * 1
    y = Reverse.apply(base)
    base.mul_(3)
    with pytest.raises(RuntimeError, match="inplace"):
        y.backward()


def test_an_output_kept_on_the_context_takes_part_in_second_derivatives():
    class Exp(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.result = x.exp()
            return ctx.result

        backward = staticmethod(lambda ctx, gradient: gradient * ctx.result)

    assert rl.autograd.gradgradcheck(Exp.apply, leaf(0.5, 1))


def test_parameters_in_one_flat_buffer_have_separate_versions():
    flat, first, second = rl.ones(2, dtype=rl.float64), leaf(0), leaf(0)
    first.data, second.data = flat[:1], flat[1:]
    loss = first * first
    with rl.no_grad():
        second.add_(1)
    loss.backward()
    assert first.grad.item() == 2 and flat.tolist() == [1, 2]


def test_checkpoint_of_a_function_that_differentiates():
    x = leaf(1, 2)
    checkpoint(lambda value: grad((value**3).sum(), value, create_graph=True)[0], x).sum().backward()
    assert x.grad.tolist() == [6, 12]


def test_gradients_at_the_ends_of_the_range():
    x = leaf(rl.inf, 1, -rl.inf)
    assert grad(x.clamp(min=0).sum(), x)[0].tolist() == [1, 1, 0]
    ties = rl.ones(70_000, dtype=rl.float16, requires_grad=True)
    assert grad(ties.max() * 1024, ties)[0][0].item() == pytest.approx(1024 / 70_000, rel=1e-3)
