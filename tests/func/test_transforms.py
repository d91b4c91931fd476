"""What `vmap`, `grad` and `jacrev` promise beyond their values: errors, randomness, writes, speed paths and memory."""

import gc
import threading

import numpy
import pytest

import rushlight as rl
from rushlight import _C, func, nn, vmap
from rushlight._transforms import jacobian
from rushlight._transforms.batching import loop as looping
from rushlight.func import grad, jacrev
from rushlight.nn import functional as F
from rushlight.testing import assert_close
from rushlight.utils.checkpoint import checkpoint


@pytest.fixture
def x():
    rl.manual_seed(0)
    return rl.randn(3, 6)


def by_loop(function, *batches):
    return rl.stack([function(*row) for row in zip(*batches, strict=True)])


def test_pytrees_and_dimensions(x):
    def f(pair, options, shift):
        return {"sum": pair[0] + pair[1] * options["scale"] + shift, "name": options["name"], "fixed": rl.ones(2)}

    mapped = vmap(f, ((1, None), {"scale": 0, "name": None}), {"sum": -1, "name": None, "fixed": 0})
    result = mapped((x.T, x[0]), {"name": "a", "scale": x[:, 0]}, shift=1)
    assert_close(result["sum"], (x + x[0] * x[:, :1] + 1).T)
    assert (result["name"], result["fixed"].shape) == ("a", (3, 2))


@pytest.mark.parametrize("size", [1, 2, 5])
def test_chunks(x, size):
    assert_close(vmap(rl.outer, (0, None), 1, chunk_size=size)(x, x[0]), vmap(rl.outer, (0, None), 1)(x, x[0]))


def test_an_empty_batch():
    result = vmap(lambda v: (v.view(-1, 2) @ rl.ones(2, 5)).softmax(0).histc(4))(rl.ones(0, 6))
    assert result.shape == (0, 4)


@pytest.mark.any_device
def test_on_any_device():
    x, layer = rl.randn(3, 2, 4), nn.Linear(4, 4)

    def f(v):
        return grad(lambda u: F.cross_entropy(layer(u)[u.argmax(0)[:2]], rl.tensor([1, 2])))(v) * v.sum()

    assert_close(vmap(f)(x), by_loop(f, x))


def test_meta_tensors():
    result = vmap(jacrev(lambda v: F.normalize(v, dim=0).outer(v)))(rl.empty(3, 6, device="meta"))
    assert (result.shape, result.is_meta) == ((3, 6, 6, 6), True)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        ("vmap(rl.add)(x, x[:2])", ValueError, r"the same size, not \[3, 2\]"),
        ("vmap(rl.add)(x, 1)", ValueError, "only a tensor can be mapped"),
        ("vmap(rl.sin, 2)(x)", ValueError, "in_dims has 2"),
        ("vmap(rl.sin, (0, 0))(x)", ValueError, "does not match the arguments"),
        ("vmap(rl.sin, (None,))(x)", ValueError, "at least one"),
        ("vmap(rl.sin, 0, None)(x)", ValueError, "differs among the samples"),
        ("vmap(rl.sin, 0, (0, 0))(x)", ValueError, "does not match the result"),
        ("vmap(rl.sin, 0, 2)(x)", IndexError, "dimension 2"),
        ("vmap(lambda v: 1)(x)", ValueError, "must return tensors"),
        ("vmap(rl.sin, chunk_size=0)", ValueError, "chunk_size"),
        ("vmap(rl.sin, randomness='any')", RuntimeError, "randomness"),
        ("vmap(lambda v: v if v.sum() > 0 else -v)(x)", RuntimeError, "control flow"),
        ("vmap(lambda v: v * v[0].item())(x)", RuntimeError, r"item\(\)"),
        ("vmap(lambda v: v.numpy())(x)", RuntimeError, "each sample has its own"),
        ("vmap(lambda v: v.add(v, alpha=v[0]))(x)", RuntimeError, "cannot be a number"),
        ("vmap(lambda v: v[v > 0])(x)", RuntimeError, "must have the same shape"),
        ("vmap(rl.zeros(6).add_)(x)", RuntimeError, "all samples share"),
        ("vmap(nn.BatchNorm1d(2))(x.view(3, 3, 2))", RuntimeError, "replace_all_batch_norm_modules_"),
        ("vmap(lambda v: v.sum(1))(x)", IndexError, "dimension 1"),
        ("vmap(lambda v: v.sum(-2))(x)", IndexError, "dimension -2"),
        ("vmap(lambda v: v @ x)(x)", RuntimeError, r"\[6\]"),
        ("vmap(lambda v: v[:3].add_(x[:, :3]))(x)", RuntimeError, r"\[3\]"),
        ("vmap(lambda v: v.sum().backward())(x)", RuntimeError, "use func.grad"),
        ("grad(rl.sin)(x)", RuntimeError, "scalar"),
        ("grad(rl.sum)(x.long())", RuntimeError, "floating point"),
        ("grad(rl.sum, 1)(x)", RuntimeError, "argnums"),
        ("grad(rl.sum, has_aux=True)(x)", RuntimeError, "has_aux"),
        ("func.vjp(rl.sin, x)[1](x[0])", RuntimeError, "a cotangent has shape"),
        ("jacrev(rl.sin)(x.cfloat())", RuntimeError, "real"),
        ("func.stack_module_state([nn.ReLU(), nn.Tanh()])", RuntimeError, "the same class"),
        ("func.functionalize(rl.sin)", NotImplementedError, "functionalize: it is not implemented"),
    ],
)
def test_bad_input_is_explained_and_leaves_no_state(x, call, error, message):
    with pytest.raises(error, match=message):
        eval(call, {**globals(), "x": x})
    assert not _C.transforms()
    assert rl.is_grad_enabled()


def test_a_tensor_that_escapes_is_refused(x):
    kept = []
    vmap(lambda v: kept.append(v * 2) or v)(x)
    assert kept[0].shape == (6,)
    for use in (rl.sin, lambda v: x[0] + v, lambda v: rl.cat([x[0], v]), lambda v: vmap(lambda u: u + v)(x)):
        with pytest.raises(RuntimeError, match="escaped"):
            use(kept[0])


def test_nothing_outlives_a_transform_or_its_failure(x):
    def fails(v):
        (v * 2).exp().sum().item()

    def work():
        vmap(jacrev(grad(lambda v: v.sigmoid().logit().prod())))(x)
        with pytest.raises(RuntimeError, match="item"):
            vmap(grad(fails))(x)

    work()
    gc.collect()
    gc.disable()
    try:
        before = _C.memory_stats()
        work()
        assert _C.memory_stats()["live_bytes"] == before["live_bytes"]
    finally:
        gc.enable()


def test_other_threads_see_no_transform(x):
    drawn = []

    def f(v):
        thread = threading.Thread(target=lambda: drawn.append(rl.rand(2)))
        thread.start()
        thread.join()
        return v

    vmap(f)(x)
    assert drawn[0].shape == (2,)


def test_writes_reach_the_batch_through_views(x):
    def f(v):
        v.view(2, 3).t()[1:].mul_(2)
        v[0] = v[5]
        rl.neg(v[:1], out=v[1:2])
        v[v > 1] = 1
        made = v.new_zeros(2, 6)
        made[1] += v
        return made.t_().unsqueeze_(0)

    expected, columns = x.clone(), x.T.contiguous()
    assert_close(vmap(f, 1)(columns), by_loop(f, expected))
    assert_close(columns.T, expected)


DRAWS = {
    "rand": lambda v: rl.rand(6),
    "randint": lambda v: rl.randint(1000, (6,)),
    "randperm": lambda v: rl.randperm(20),
    "randn_like": rl.randn_like,
    "unbatched randn_like": lambda v: rl.randn_like(rl.ones(6)),
    "normal_": lambda v: v.clone().normal_(),
    "normal": lambda v: rl.normal(v, 1.0),
    "dropout": lambda v: F.dropout(v.repeat(9)),
    "dropout in place": lambda v: F.dropout(v.repeat(9), inplace=True),
    "dropout1d": lambda v: F.dropout1d(v.repeat(1, 50, 1)),
    "bernoulli": lambda v: rl.bernoulli(v.repeat(9) / 2),
    "multinomial": lambda v: rl.multinomial(v, 20, True),
    "attention": lambda v: F.scaled_dot_product_attention(*[v.repeat(9, 1)] * 3, dropout_p=0.5),
    "gamma": lambda v: rl.distributions.Gamma(v, v).rsample(),
}


@pytest.mark.parametrize("name", DRAWS)
def test_randomness(name):
    rl.manual_seed(0)
    ones, draw = rl.ones(3, 6), DRAWS[name]
    with pytest.raises(RuntimeError, match="randomness="):
        vmap(draw)(ones)
    for chunk_size in (None, 2):
        different = vmap(draw, randomness="different", chunk_size=chunk_size)(ones)
        same = vmap(draw, randomness="same", chunk_size=chunk_size)(ones)
        assert different.shape == same.shape == (3, *draw(ones[0]).shape)
        assert [rl.equal(different[0], own) for own in different] == [True, False, False]
        assert all(rl.equal(same[0], own) for own in same)
    nested = vmap(vmap(draw, randomness="same"), randomness="different")(rl.ones(2, 2, 6))
    assert rl.equal(nested[:, 0], nested[:, 1])
    assert not rl.equal(nested[0], nested[1])


def test_a_check_of_values_covers_every_sample_without_a_loop(monkeypatch):
    classes = rl.tensor([[0, 1], [2, 5]])
    with pytest.raises(RuntimeError, match="class 5"):
        vmap(lambda own: F.one_hot(own, 3))(classes)
    monkeypatch.delattr(looping, "loop")
    assert_close(vmap(lambda own: F.one_hot(own, 6))(classes), F.one_hot(classes, 6))
    density = vmap(lambda own: rl.distributions.Normal(own, 1.0).log_prob(own))(classes.float())
    assert_close(density, rl.full((2, 2), -0.9189385))


def test_cond_and_checkpoint(x):
    def f(v):
        return rl.cond(v[0] > 0, rl.sin, lambda u: checkpoint(rl.exp, u * 2, use_reentrant=False), (v,)).sum()

    x[:, 0] = rl.tensor([1.0, -1.0, 1.0])
    assert_close(vmap(grad(f))(x), by_loop(grad(f), x))


def test_autocast(x):
    layer = nn.Linear(6, 6)

    def f(v):
        return rl.addmv(v, layer.weight, v), F.linear(v, v.outer(v), v), F.softplus(layer(v))

    with rl.autocast("cpu"):
        assert [own.dtype for own in vmap(f)(x)] == [own.dtype for own in f(x[0])]


def test_a_trace_keeps_the_batch_free(x):
    def f(batch):
        return vmap(lambda v: (v.view(2, -1).sum(0) * v[:3]).softmax(0) @ x)(batch)

    other = rl.randn(5, 6)
    assert_close(rl.jit.trace(f, (x,))(other), f(other))


def test_a_result_has_a_history_only_if_something_outside_needs_it(x):
    weight = x[0].clone().requires_grad_()
    assert not any(own.requires_grad for own in func.grad_and_value(lambda v: grad(rl.dot)(v, v).sum())(x[0]))
    assert grad(lambda v: v.dot(weight))(x[0]).requires_grad
    with rl.no_grad():
        slope = grad(lambda v: v.dot(weight))(x[0])
    assert not slope.requires_grad
    assert_close(slope, x[0])
    assert weight.grad is None


def test_hooks_see_one_sample(x):
    def f(v):
        doubled = v * 2
        doubled.register_hook(lambda incoming: incoming / incoming.norm())
        return doubled.sin()

    assert_close(vmap(grad(lambda v: f(v).sum()))(x), by_loop(grad(lambda v: f(v).sum()), x))
    assert_close(jacrev(f)(x[0]), rl.autograd.functional.jacobian(f, x[0]))


class ThroughNumpy(rl.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.slope = numpy.cos(x.detach().numpy())
        return rl.from_numpy(numpy.sin(x.detach().numpy()))

    @staticmethod
    def backward(ctx, incoming):
        return rl.from_numpy(incoming.numpy() * ctx.slope)


def test_a_function_without_a_rule_runs_for_each_sample(x):
    assert_close(vmap(grad(lambda v: ThroughNumpy.apply(v).sum()))(x), x.cos())
    assert_close(jacrev(ThroughNumpy.apply)(x[0]), x[0].cos().diag())


def test_defined_operators(x):
    @rl.library.custom_op("transforms::scaled", mutates_args=())
    def scaled(input: rl.Tensor, *, factor: float) -> rl.Tensor:
        shapes.append(tuple(input.shape))
        return rl.from_numpy(input.numpy() * factor)

    shapes = []
    assert_close(vmap(scaled)(x, factor=2.0), x * 2)
    scaled.register_vmap(lambda info, dims, input, factor: (scaled(input.movedim(dims[0], 1), factor=factor), 1))
    assert_close(vmap(scaled)(x, factor=2.0), x * 2)
    assert shapes == [(6,), (6,), (6,), (6, 3)]


def filled(v):
    result = rl.zeros(6)
    result[:3] = v[:3] * v[3:]
    result[3:] = v[3:].exp()
    return result


def filled_through_a_view(v):
    result = rl.zeros(6)
    half = result[:3]
    result[1:4] = v[:3] * v[3:]
    return rl.cat([half, result])


def with_a_changed_constant(v):
    shift = rl.ones(6)
    moved = v + shift
    shift.mul_(3)
    return moved * moved + shift


def changed_unseen(v):
    doubled = v * 2
    doubled.detach().add_(1)
    return doubled.sin()


def with_an_inner_gradient(v):
    point = rl.ones(6, requires_grad=True)
    return rl.autograd.grad((point * v).sin().sum(), point, create_graph=True)[0]


REPLAYED = [filled, with_an_inner_gradient, lambda v: v[v > -1].repeat(3) * v.detach().sum(), lambda v: v * rl.rand(6)]
REPLAYED += [lambda v: 1 - 2 / v, lambda v: F.relu(v * 2, inplace=True) * v.max().item()]
ROW_BY_ROW = [filled_through_a_view, with_a_changed_constant, changed_unseen, lambda v: F.dropout(v.sin())]
ROW_BY_ROW += [lambda v: v.as_subclass(rl.Tensor).sin() * v, lambda v: v.as_subclass(rl.Tensor)]


@pytest.mark.parametrize("function", REPLAYED + ROW_BY_ROW)
def test_jacrev_calls_the_function_once_and_batches_what_it_safely_can(x, function, monkeypatch):
    calls = []
    rl.manual_seed(1)
    expected = rl.autograd.functional.jacobian(function, x[0])
    if function in REPLAYED:
        monkeypatch.delattr(jacobian, "_one_by_one")
    rl.manual_seed(1)
    assert_close(jacrev(lambda v: calls.append(1) or function(v))(x[0]), expected)
    assert len(calls) == 1


def test_batch_norm_without_running_statistics(x):
    model = func.replace_all_batch_norm_modules_(nn.Sequential(nn.BatchNorm1d(2)))
    assert list(model.buffers()) == []
    assert_close(vmap(model)(x.view(3, 3, 2)), by_loop(model, x.view(3, 3, 2)))


def test_gradients_for_each_sample_can_be_differentiated_through_norms_and_attention():
    rl.manual_seed(0)
    layer, inputs = nn.TransformerEncoderLayer(4, 2, 4, 0.0).double(), rl.randn(2, 3, 4).double()

    def slopes(scale):
        state = {name: own.detach() * scale for name, own in layer.named_parameters()}
        each = grad(lambda state, input: func.functional_call(layer, state, (input,)).sin().sum())
        return sum(own.cos().sum() for own in vmap(each, (None, 0))(state, inputs).values())

    assert rl.autograd.gradcheck(slopes, (rl.tensor(0.7, dtype=rl.float64, requires_grad=True),))
