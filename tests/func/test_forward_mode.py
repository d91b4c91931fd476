"""What forward mode promises beyond each operation's tangent: aliases, nesting, custom Functions and cleaning up."""

import gc
import threading
import weakref

import pytest

import rushlight as rl
from rushlight import func, nn
from rushlight.autograd import Function, forward_ad, gradcheck, gradgradcheck
from rushlight.autograd.forward_ad import dual_level, make_dual, unpack_dual
from rushlight.nn import functional as F
from rushlight.testing import assert_close
from rushlight.utils.checkpoint import checkpoint


def sample(*shape, seed=0, dtype=rl.float64):
    return rl.randn(shape, dtype=dtype, generator=rl.Generator().manual_seed(seed))


def along(function, v):
    return lambda x: func.jvp(function, (x,), (v,))[1]


def by_differences(function, x, v):
    return (function(x + 1e-6 * v) - function(x - 1e-6 * v)) / 2e-6


def tangent(tensor):
    return unpack_dual(tensor).tangent


def fills_rows(x):
    out = rl.zeros(4, 3, dtype=x.dtype)
    early = out[1:].t()
    out[0] = x[0]
    for row in range(1, 4):
        out[row] = out[row - 1].clone().sin() * x[row]
    return early * 2


def writes_through_views(x):
    y = x.exp().clone()
    first, second = y.chunk(2)
    first.mul_(second.clone())
    y.view(-1)[::5].zero_()
    y.t()[1].add_(x[:, 0], alpha=3)
    y.diagonal().fill_(x[1, 1])
    return y + second.sum()


def changes_layout(x):
    y = x * x
    flat = y.view(-1)
    y.t_().unsqueeze_(0)
    y[0, 1].tanh_()
    return rl.cat([flat, y.reshape(-1)])


def writes_by_index(x):
    y, places = rl.ones(4, 3, dtype=x.dtype), rl.tensor([2, 0, 2])
    y.index_put_((places,), x[:3], accumulate=True)
    y[y > 1.5] = 0.25
    y.scatter_add_(0, places.view(1, 3), x[3:] ** 2)
    y[:, 1:].index_add_(0, places, x[:3, :2].cos())
    return F.hardtanh(y, -0.7, 0.9, inplace=True)


def writes_parts_of_complex(x):
    z = rl.complex(x, x * x)
    z.imag[1:] = x[:3].cos()
    rl.view_as_real(z)[0].mul_(2)
    return (z * z).abs()


def writes_through_strides(x):
    y = (x * 2).t()
    y.as_strided((2, 2), (4, 1), 3).sin_()
    return y * y


def writes_to_itself(x):
    y = x + 1
    y.mul_(y)
    y[1:] = y[:-1].clone()
    return y.copy_(y.sum(0))


WRITERS = [
    fills_rows,
    writes_through_views,
    changes_layout,
    writes_by_index,
    writes_parts_of_complex,
    writes_through_strides,
    writes_to_itself,
]


@pytest.mark.parametrize("function", WRITERS)
def test_writes_reach_the_tangents_of_all_aliases(function):
    x, v = sample(4, 3), sample(4, 3, seed=1)
    assert_close(along(function, v)(x), by_differences(function, x, v), rtol=1e-6, atol=1e-6)
    assert rl.equal(v, sample(4, 3, seed=1))


@pytest.mark.parametrize("function", WRITERS)
def test_writes_nest(function):
    x, u, v = (sample(4, 3, seed=seed) for seed in range(3))
    close = {"rtol": 1e-5, "atol": 1e-5}

    def loss(x):
        return function(x).sin().sum()

    product = by_differences(func.grad(loss), x, v)
    assert_close(along(func.grad(loss), v)(x), product, **close)
    assert_close(func.grad(along(loss, v))(x), product, **close)
    assert_close(along(along(loss, v), u)(x), (product * u).sum(), **close)
    jacobian = rl.autograd.functional.jacobian(function, x)
    assert_close([func.jacfwd(function)(x), func.jacrev(function)(x)], [jacobian, jacobian])
    hessian = rl.autograd.functional.hessian(loss, x)
    assert_close(func.jacfwd(func.jacfwd(loss))(x), hessian)
    assert_close(func.hessian(loss)(x), hessian)


def test_writes_to_a_batched_dual():
    xs, vs = sample(2, 4, 3), sample(2, 4, 3, seed=1)
    for function in (writes_through_views, changes_layout, writes_to_itself):
        expected = rl.stack([along(function, v)(x) for x, v in zip(xs, vs, strict=True)])
        assert_close(func.vmap(lambda x, v, function=function: along(function, v)(x))(xs, vs), expected)
        assert_close(along(func.vmap(function), vs)(xs), expected)


def test_a_batched_dual_is_converted_with_its_tangent():
    xs = sample(2, 3)
    found = func.vmap(lambda x: along(lambda x: rl.as_tensor(x, rl.float32) * rl.tensor(x), x)(x))(xs)
    assert_close(found, xs * xs, rtol=1e-6, atol=1e-6)
    assert_close(func.vmap(lambda x: along(lambda x: x.new_zeros(2, 3).add_(x), x)(x))(xs)[:, 1], xs)


def test_views_from_before_the_level_share_its_writes():
    base = rl.zeros(2, 3)
    row, column = base[1], base[:, 2]
    with dual_level():
        row.copy_(make_dual(rl.ones(3), rl.tensor([1.0, 2.0, 3.0])))
        assert tangent(base).tolist() == [[0, 0, 0], [1, 2, 3]] and tangent(column).tolist() == [0, 3]


def test_strided_views_of_a_dual_with_gaps():
    with dual_level():
        x = make_dual(rl.zeros(3, 4)[1:, ::2].t(), rl.tensor([[1.0, 2.0], [3.0, 4.0]]))
        x.as_strided((2,), (4,), 6).mul_(10)
        assert tangent(x).tolist() == [[1, 2], [30, 40]]


def test_out_and_random_fills_replace_a_tangent():
    with dual_level():
        x, out = make_dual(rl.zeros(2), rl.ones(2)), rl.empty(0)
        assert tangent(rl.exp(x, out=out)).tolist() == [1, 1]
        assert tangent(rl.addcmul(x, x + 2, x + 3, out=out)).tolist() == [6, 6]
        assert tangent(rl.add(rl.ones(2), 1, out=out)) is None
        y = x * 2
        y[0].normal_()
        assert tangent(y).tolist() == [0, 2]


def test_what_keeps_a_tangent_and_what_drops_it():
    class Tagged(rl.Tensor):
        pass

    with dual_level():
        x = make_dual(rl.ones(2), rl.full((2,), 3.0))
        for block in (rl.no_grad, rl.inference_mode):
            with block():
                assert tangent(x.cumprod(0)).tolist() == [3, 6]
        converted = rl.as_tensor(x, rl.float64), rl.asarray(x, dtype=rl.float64), x.half()
        for kept in (x.as_subclass(Tagged) + 1, rl.Tensor(x), *converted, x.contiguous()):
            assert tangent(kept).tolist() == [3, 3] and tangent(kept).dtype == kept.dtype
        for dropped in (x.detach(), x.data, x.clone().detach_(), x.long(), x > 0, unpack_dual(x).primal * 2):
            assert tangent(dropped) is None
        assert tangent(x + 1) is not tangent(x)


def test_a_tangent_is_never_lost_in_silence():
    @rl.library.custom_op("forward_mode::by_numpy", mutates_args=())
    def by_numpy(x: rl.Tensor) -> rl.Tensor:
        return rl.from_numpy(x.numpy() * 2)

    class NoTangent(Function):
        forward = staticmethod(lambda ctx, x: x * 2)

    with dual_level():
        x = make_dual(rl.ones(()), rl.ones(()))
        for call in (
            lambda: NoTangent.apply(x),
            lambda: by_numpy(x),
            lambda: rl.ones(2).add(1, alpha=x),
            lambda: rl.full((2,), x),
            lambda: rl.ones(()).set_(x),
        ):
            with pytest.raises(NotImplementedError, match=r"tangent|dual"):
                call()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.dropout(x, 0.5),
        lambda x: F.dropout(x.clone(), 0.5, inplace=True),
        lambda x: F.dropout1d(x, 0.5),
        lambda x: F.rrelu(x, training=True),
        lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.5),
        lambda x: F.gumbel_softmax(x),
    ],
)
def test_random_operations_draw_once(function):
    def seeded(x):
        rl.manual_seed(0)
        return function(x)

    x, v = sample(2, 5, 4), sample(2, 5, 4, seed=1)
    y, found = func.jvp(seeded, (x,), (v,))
    state = rl.get_rng_state()
    assert_close(y, seeded(x))
    assert rl.equal(state, rl.get_rng_state()) and not y.requires_grad and not found.requires_grad
    assert_close(found, by_differences(seeded, x, v), rtol=1e-6, atol=1e-6)


def test_models():
    rl.manual_seed(0)
    cases = [
        (nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True), nn.MaxPool2d(2), nn.SiLU()), (3, 2, 6, 6)),
        (nn.TransformerEncoderLayer(4, 2, 8, 0.0, "gelu", batch_first=True).eval(), (2, 3, 4)),
        (nn.LSTM(4, 3, 2, bidirectional=True), (3, 2, 4)),
        (nn.GRU(4, 3), (3, 2, 4)),
    ]
    for model, shape in cases:
        point = {"x": sample(*shape), **{name: own.detach() for name, own in model.double().named_parameters()}}
        step = {name: sample(*own.shape, seed=1) for name, own in point.items()}

        def run(point, model=model):
            y = func.functional_call(model, {name: own for name, own in point.items() if name != "x"}, point["x"])
            return y[0] if isinstance(y, tuple) else y

        ends = [run({name: own + size * step[name] for name, own in point.items()}) for size in (1e-6, -1e-6)]
        assert_close(along(run, step)(point), (ends[0] - ends[1]) / 2e-6, rtol=1e-5, atol=1e-5)


def test_batch_norm_updates_its_statistics_once():
    layer, twin, x = nn.BatchNorm1d(3), nn.BatchNorm1d(3), sample(4, 3).float()
    func.jvp(layer, (x,), (x,))
    twin(x)
    assert rl.equal(layer.running_mean, twin.running_mean)


def test_long_attention_is_differentiated_in_blocks():
    x, v = sample(1, 2100, 2), sample(1, 2100, 2, seed=1)

    def attend(x):
        return F.scaled_dot_product_attention(x, x, x, is_causal=True)

    assert_close(along(attend, v)(x), by_differences(attend, x, v), rtol=1e-5, atol=1e-5)


def test_a_loop_that_fills_a_tensor_copies_only_its_rows():
    from rushlight._ops._modes import Mode

    class Count(Mode):
        elements = 0

        def handle(self, call):
            if call.operation.body is not None:
                return call.open()
            result = call.run()
            self.elements += result.numel() if isinstance(result, rl.Tensor) and result._base is None else 0
            return result

    def fill(x):
        out = rl.zeros(200, 4)
        for row in range(200):
            out[row] = out[row - 1] + x
        return out

    with Count() as count:
        assert along(fill, rl.ones(4))(rl.ones(4))[-1].tolist() == [200] * 4
    assert count.elements < 20 * 800


# Nesting


def bumpy(x):
    return (x.cumprod(0) * x.erf().flip(0)).logsumexp(0) + x.var() * x.prod()


def test_third_derivatives_agree_in_every_order():
    x = sample(3)
    expected = func.jacrev(func.jacrev(func.jacrev(bumpy)))(x)
    for mask in range(1, 8):
        function = bumpy
        for bit in range(3):
            function = (func.jacfwd if mask >> bit & 1 else func.jacrev)(function)
        found = function(x)
        assert_close(found, expected)
        assert not found.requires_grad


def test_a_jacobian_may_branch_on_values():
    def function(x):
        y = rl.logaddexp(x, x * x)
        return (y[y > 1] ** 3).sum() if y.sum() > 0 else y.sum()

    x = sample(4)
    assert_close(func.jacfwd(function)(x), func.grad(function)(x))
    assert_close(func.hessian(function)(x), rl.autograd.functional.hessian(function, x))


def test_a_distribution_converts_its_argument_with_the_tangent():
    x = sample(3).exp()
    gamma = rl.distributions.Gamma(rl.tensor(3.0), rl.tensor(1.0))
    assert_close(func.hessian(lambda x: gamma.log_prob(x).sum())(x), rl.diag(-2 / x**2), rtol=1e-5, atol=1e-5)


def test_levels_do_not_confuse_their_tangents():
    one = rl.tensor(1.0)
    assert along(lambda x: x * along(lambda y: x + y, one)(one), one)(one).item() == 1
    assert along(lambda x: x * func.grad(lambda y: x * y)(one), one)(one).item() == 2


def test_gradients_reach_a_tangent_through_nested_levels():
    x, u, v = (sample(3, seed=seed) for seed in range(3))
    expected = func.hessian(bumpy)(x) @ u
    assert_close(func.grad(lambda v: along(along(bumpy, u), v)(x))(v), expected)
    assert_close(func.grad(lambda v: along(func.grad(bumpy), v)(x) @ u)(v), expected)


def test_backward_through_a_tangent():
    x, v = sample(3).requires_grad_(), sample(3, seed=1).requires_grad_()
    along(bumpy, v)(x).backward()
    assert_close(x.grad, func.hessian(bumpy)(x.detach()) @ v.detach())
    assert_close(v.grad, func.grad(bumpy)(x.detach()))


def test_gradients_of_duals_are_dual():
    x = sample(3).requires_grad_()
    hessian = func.hessian(lambda x: bumpy(x.exp()))(x.detach())
    with dual_level():
        # The tangent depends on the primal, and that of `hidden` on `hidden`.
        hidden = make_dual(x, x * 2).exp()
        of_x, of_hidden = rl.autograd.grad(bumpy(hidden), (x, hidden), retain_graph=True)
        assert_close(tangent(of_x), hessian @ (x * 2))
        assert_close(tangent(of_hidden), func.hessian(bumpy)(x.exp()) @ (x.exp() * x * 2))
        bumpy(hidden).backward(retain_graph=True)
        bumpy(hidden).backward()
        assert_close(tangent(x.grad), 2 * tangent(of_x))
    assert gradgradcheck(bumpy, x, check_fwd_over_rev=True)


def test_duals_are_made_and_unpacked_inside_vmap():
    x, vs = sample(3), sample(2, 3, seed=1)
    with dual_level():
        assert_close(func.vmap(lambda v: tangent(make_dual(x, v).sin()))(vs), vs * x.cos())
        assert_close(func.vmap(tangent)(make_dual(vs * 2, vs)), vs)


def test_a_checkpointed_function_runs_again_without_tangents():
    x, v = sample(3).requires_grad_(), sample(3, seed=1)
    y, found = func.jvp(lambda x: checkpoint(bumpy, x, use_reentrant=False), (x,), (v,))
    assert_close(rl.autograd.grad(y + found, x), rl.autograd.grad(bumpy(x) + along(bumpy, v)(x), x))


def test_a_trace_records_tangents_with_free_sizes():
    def function(x, v):
        return along(lambda x: F.layer_norm(x.sin() @ x.t() @ x, (3,)).softmax(0)[1:], v)(x)

    traced, larger = rl.jit.trace(function, (sample(4, 3), sample(4, 3, seed=1))), (sample(6, 3), sample(6, 3, seed=1))
    assert_close(traced(*larger), function(*larger))


@pytest.mark.any_device
def test_devices_and_autocast():
    x = rl.randn(4, 3)
    with rl.autocast(x.device.type, rl.bfloat16):
        y, found = func.jvp(lambda x: F.gelu(F.linear(x, x, x[:, 0])).cumprod(0), (x,), (x,))
    assert (found.dtype, found.device) == (y.dtype, y.device)
    assert func.jvp(bumpy, (x.to("meta"),), (x.to("meta"),))[1].is_meta


# The functions of `func`


def test_pytrees_and_auxiliary_results():
    def function(point, scale):
        return {"y": point["a"] * point["b"][0] * scale, "n": rl.ones(2)}, point["a"] + 1

    a, b = sample(2), sample(2, seed=1)
    point = {"a": a, "b": [b]}
    _, found, aux = func.jvp(lambda p: function(p, 2), (point,), ({"a": b, "b": [a]},), has_aux=True)
    assert_close((found, aux), ({"y": 2 * (a * a + b * b), "n": rl.zeros(2)}, a + 1))
    jacobian, aux = func.jacfwd(function, has_aux=True)(point, scale=3)
    assert_close((jacobian["y"], aux), ({"a": rl.diag(3 * b), "b": [rl.diag(3 * a)]}, a + 1))
    blocks = func.hessian(lambda a, b: (a * a * b).sum(), argnums=(0, 1))(a, b)
    assert_close(blocks, ((rl.diag(2 * b), rl.diag(2 * a)), (rl.diag(2 * a), rl.zeros(2, 2).double())))


def test_linearize_runs_the_function_once():
    calls = []

    def function(x):
        calls.append(None)
        with rl.no_grad():
            y = x.exp()
        y += bumpy(x)
        return y, rl.ones(2)

    x, vs = sample(3), sample(2, 3, seed=1)
    (y, _), push = func.linearize(function, x)
    found = [push(v) for v in vs]
    assert len(calls) == 1 and not y.requires_grad and not found[0][0].requires_grad
    assert_close(found, [along(function, v)(x) for v in vs])
    assert_close(func.vmap(push)(vs)[0], rl.stack([own[0] for own in found]))
    assert_close(func.grad(lambda x: func.linearize(bumpy, x)[1](vs[0]))(x), func.hessian(bumpy)(x) @ vs[0])


def test_the_forward_strategies_of_autograd_functional():
    functional, x = rl.autograd.functional, (sample(3), sample(2, seed=1))

    def pair(a, b):
        return a.sin() * b.sum(), bumpy(a)

    options = {"vectorize": True}
    assert_close(functional.jacobian(pair, x, strategy="forward-mode", **options), functional.jacobian(pair, x))
    forward = functional.hessian(bumpy, x[0], outer_jacobian_strategy="forward-mode", **options)
    assert_close(forward, functional.hessian(bumpy, x[0]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: func.jvp(rl.sin, x, x), "must be a tuple"),
        (lambda x: func.jvp(rl.sin, (x,), [x]), "structure"),
        (lambda x: func.jvp(rl.sin, (x,), (x[:1],)), r"a tangent has shape \[1\]"),
        (lambda x: func.jvp(rl.sin, (x.long(),), (x,)), "floating point"),
        (lambda x: func.jvp(lambda x: 1, (x,), (x,)), "only tensors"),
        (lambda x: func.jvp(rl.sin, (x,), (x,), has_aux=True), "has_aux"),
        (lambda x: func.jvp(rl.ones_like, (x,), (x,), strict=True), "independent"),
        (lambda x: func.jacfwd(rl.sin)(x * 1j), "must be real"),
        (lambda x: func.linearize(rl.sin, x)[1](x.float()), "float32"),
        (lambda x: make_dual(x, x), "no dual level is open"),
        (lambda x: forward_ad.exit_dual_level(), "no dual level is open"),
        (lambda x: func.jvp(lambda y: make_dual(x, y), (x,), (x,)), "same level"),
        (lambda x: func.jvp(lambda y: make_dual(x, x[:1]), (x,), (x,)), r"the tangent is \[1\]"),
        (lambda x: func.jvp(lambda y: unpack_dual(y, level=1), (x,), (x,)), "no level 1"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(RuntimeError, match=message):
        call(sample(3))
    assert not rl._C.transforms()


# Custom functions


class Cube(Function):
    @staticmethod
    def forward(ctx, x, factor):
        y = x**3 * factor
        ctx.save_for_backward(x, y)
        ctx.save_for_forward(x, y)
        return y

    @staticmethod
    def backward(ctx, grad):
        x, y = ctx.saved_tensors
        return grad * 3 * y / x, None

    @staticmethod
    def jvp(ctx, of_x, of_factor):
        x, y = ctx.saved_tensors
        assert of_factor is None
        return of_x * 3 * y / x


class Product(Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(a, b):
        return a * b

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)
        ctx.save_for_forward(*inputs)

    @staticmethod
    def backward(ctx, grad):
        return tuple(grad * own for own in reversed(ctx.saved_tensors))

    @staticmethod
    def jvp(ctx, of_a, of_b):
        a, b = ctx.saved_tensors
        return of_a * b + a * of_b


def test_a_custom_jvp_nests():
    x = sample(3)
    for function in (
        lambda x: Cube.apply(x, 2).sum(),
        lambda x: Product.apply(x, Product.apply(x * x, x * 0 + 2)).sum(),
    ):
        assert_close(func.jacfwd(func.jacfwd(function))(x), rl.diag(12 * x))
        assert_close(func.hessian(function)(x), rl.diag(12 * x))
        assert_close(func.jacrev(func.jacfwd(function))(x), rl.diag(12 * x))
    assert_close(func.vmap(lambda a: along(lambda b: Product.apply(b, x[0]), a)(a))(x), x * x[0])
    assert_close(along(func.vmap(lambda a: Product.apply(a, a)), x)(x), 2 * x * x)


def test_a_custom_jvp_in_place():
    class Double(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x)
            return x.mul_(2)

        jvp = staticmethod(lambda ctx, of_x: of_x.mul_(2))

    with dual_level():
        y = make_dual(rl.ones(3), rl.ones(3)).clone()
        Double.apply(y[1:])
        assert tangent(y).tolist() == [1, 2, 2]


def test_gradcheck_finds_a_wrong_jvp():
    class Wrong(Cube):
        jvp = staticmethod(lambda ctx, of_x, _: of_x)

    x = sample(3).requires_grad_()
    assert gradcheck(Cube.apply, (x, 2), check_forward_ad=True, check_batched_forward_grad=True)
    assert gradcheck(Wrong.apply, (x, 2))
    with pytest.raises(rl.autograd.GradcheckError, match="forward mode"):
        gradcheck(Wrong.apply, (x, 2), check_forward_ad=True, check_backward_ad=False)


@pytest.mark.parametrize(
    ("jvp", "message"), [(lambda ctx, t, _: t[:1], "of shape"), (lambda ctx, t, _: (t, t), "2 tangents for 1")]
)
def test_a_malformed_jvp_is_refused(jvp, message):
    function = type("Malformed", (Cube,), {"jvp": staticmethod(jvp)})
    with pytest.raises(RuntimeError, match=message):
        along(lambda x: function.apply(x, 2), rl.ones(3))(rl.ones(3))


# Lifetimes


def test_tangents_live_no_longer_than_their_tensors_or_their_level():
    gc.disable()
    try:
        with pytest.raises(KeyError), dual_level():
            x = make_dual(rl.ones(3).requires_grad_(), rl.ones(3))
            y, z = Cube.apply(x, 2), x.erf()
            short, long = weakref.ref(tangent(y)), weakref.ref(tangent(z))
            del y
            assert short() is None and long() is not None
            raise KeyError
        assert long() is None and tangent(z) is None and not rl._C.transforms()
        with dual_level():
            assert tangent(z) is None
    finally:
        gc.enable()


def test_a_scope_leaves_the_tangent_of_what_it_keeps():
    with dual_level():
        x = make_dual(rl.zeros(2), rl.ones(2))
        with rl.scope() as scope:
            y = scope.keep((x.exp() * 2)[1:])
        assert tangent(y).tolist() == [2]


def test_threads_have_their_own_levels():
    found = []
    with dual_level() as level:
        thread = threading.Thread(target=lambda: found.append(along(rl.square, rl.ones(()))(rl.tensor(3.0)).item()))
        thread.start()
        thread.join()
        assert (level, forward_ad.enter_dual_level()) == (0, 1)
        forward_ad.exit_dual_level()
    assert found == [6]
