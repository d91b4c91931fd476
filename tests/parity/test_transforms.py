"""`vmap` and reverse mode beside PyTorch's: operator samples, nestings, layers and custom Functions."""

import numpy
import pytest

import rushlight
from rushlight.utils import _pytree

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
pytest.importorskip("expecttest", reason="PyTorch's operator samples need expecttest")

from tests.parity import conformance, vmap_conformance  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")

# One or two for each rule. None of these may loop over the samples.
WITH_RULES = """add mul div.floor_rounding clamp where masked_fill fill lerp clone to sum amax var all argmax prod
    max.reduction_no_dim max.reduction_with_dim cumsum softmax sort topk flip sum_to_size searchsorted view expand
    permute squeeze flatten unfold diagonal split repeat cat stack tril roll gather scatter_add index_add index_put take
    matmul einsum linalg.cholesky linalg.qr linalg.solve_triangular fft.rfft logit new_zeros special.i0e""".split()
LAYERS = """linear conv2d conv_transpose1d avg_pool2d adaptive_max_pool1d layer_norm group_norm batch_norm mse_loss
    binary_cross_entropy one_hot interpolate.bilinear pad.reflect dropout2d scaled_dot_product_attention""".split()
OTHERS = "__getitem__ index_select as_strided bincount nn.functional.cross_entropy nn.functional.embedding".split()


@pytest.mark.parametrize("name", [*WITH_RULES, *(f"nn.functional.{name}" for name in LAYERS), *OTHERS])
def test_operator_samples(name):
    (op,) = conformance.select([name])
    dtype = torch.int64 if name in ("bincount", "nn.functional.one_hot") else torch.float32
    with vmap_conformance.counting_loops() as loops:
        verdict, _, _, fault = vmap_conformance.check(op, [dtype], most=3)
    assert verdict == "ok", fault
    assert name in OTHERS or not loops


def values(lib, *shape, seed=0):
    return lib.tensor(numpy.random.default_rng([seed, *shape]).normal(size=shape))


def agree(program):
    """The program's results are PyTorch's, and so is what `backward` through them gives its weights."""
    found = []
    for lib in (rushlight, torch):
        weights = values(lib, 6, 6).requires_grad_()
        results = [own for own in _pytree.tree_leaves(program(lib, weights)) if own is not None]
        terms = [(own * values(lib, *own.shape, seed=1)).sum() for own in results if own.requires_grad]
        if terms:
            sum(terms).backward()
        results.append(lib.zeros_like(weights) if weights.grad is None else weights.grad)
        found.append([(str(own.dtype), own.detach().numpy()) for own in results])
    for (dtype, ours), (wanted_dtype, theirs) in zip(*found, strict=True):
        assert (dtype, ours.shape) == (wanted_dtype, theirs.shape)
        numpy.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-8)


def smooth(lib, weights, x):
    return (weights @ x.sin()).tanh() * x.softmax(0)


def with_writes(lib, weights, x):
    y = (x @ weights).clone()
    y[1:3] *= x[:2].exp()
    y.view(2, 3).t()[0].add_(x[-2:] ** 2)
    return y.cos()


# PyTorch's third derivatives of `layer_norm` and `det` fail its own gradcheck, so those are not among these.
def with_layers(lib, weights, x):
    F = lib.nn.functional
    hidden = F.rms_norm(F.linear(x, weights, weights[0]), (6,), weights[1] + x)
    hidden = F.conv1d(F.gelu(hidden).view(1, 2, 3), x.view(1, 2, 3).expand(2, 2, 3) * weights[2, 0], padding=1)
    return F.log_softmax(hidden.flatten(), 0) * F.softplus(x)[x.argmax().unsqueeze(0)]


def with_formulas(lib, weights, x):
    matrix = weights[:3, :3] + lib.outer(x[:3], x[3:])
    return lib.cat([lib.linalg.solve(matrix, x[:3]), lib.logaddexp(x[:3], x[3:]) * x.norm()])


NESTINGS = [
    "grad(total)(x[0])",
    "grad(lambda v: grad(total)(v).square().sum())(x[0])",
    "vmap(grad(total))(x)",
    "vmap(grad_and_value(total), in_dims=1, out_dims=-1)(x.T)",
    "grad(lambda v: vmap(f)(v).square().sum())(x)",
    "grad(lambda v: vmap(grad(total))(v).square().sum())(x)",
    "vmap(vmap(f))(lib.stack([x, x * 0.5]))",
    "vmap(lambda a: vmap(lambda b: f(a * b))(x))(x)",
    "vmap(lambda a: vmap(grad(lambda b, c: total(a * b + c)), (None, 0))(x[0], x))(x)",
    "jacrev(f)(x[0])",
    "jacrev(f, chunk_size=5)(x[0])",
    "jacrev(vmap(f))(x)",
    "jacrev(jacrev(f))(x[0])",
    "jacrev(grad(total))(x[0])",
    "vmap(jacrev(f))(x)",
    "vmap(jacrev(jacrev(total)), chunk_size=2)(x)",
    "vmap(vjp(f, x[0])[1])(x)",
    "vmap(lambda a: vmap(vjp(f, a)[1])(x))(x)",
    "jacrev(lambda a, b: {'p': f(a) * b['k'], 'q': (b['k'].sum(), a)}, (0, 1))(x[0], {'k': x[1]})",
    "lib.autograd.functional.jacobian(f, x[0], create_graph=True, vectorize=True)",
    "lib.autograd.functional.hessian(total, x[0], create_graph=True, vectorize=True)",
    "vmap(lambda v: lib.autograd.grad(y, leaf, v, retain_graph=True))(x)",
]


@pytest.mark.parametrize("function", [smooth, with_writes, with_layers, with_formulas])
@pytest.mark.parametrize("nesting", NESTINGS)
def test_nestings(nesting, function):
    def program(lib, weights):
        def f(x):
            return function(lib, weights, x)

        x = values(lib, 3, 6) + weights[:3] * 0.1
        leaf = values(lib, 6).requires_grad_()
        names = {"lib": lib, "f": f, "total": lambda x: f(x).square().sum(), "x": x, "leaf": leaf, "y": f(leaf)}
        return eval(nesting, {**vars(lib.func), **names})

    agree(program)


def models(lib):
    nn = lib.nn
    return {
        "cnn": (
            nn.Sequential(
                *(nn.Conv2d(2, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
                *(nn.Conv2d(4, 6, 2, 2, 1, groups=2), nn.BatchNorm2d(6).eval(), nn.Conv2d(6, 2, 3, padding="same")),
                *(nn.ConvTranspose2d(2, 2, 2), nn.Flatten(), nn.Linear(18, 5)),
            ),
            values(lib, 3, 2, 2, 6, 6),
        ),
        "transformer": (
            nn.Sequential(
                *(nn.Embedding(7, 4, padding_idx=0), nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True)),
                *(nn.Flatten(), nn.Linear(12, 5)),
            ),
            lib.arange(18).view(3, 2, 3) % 7,
        ),
    }


# PyTorch's derivative of the transformer's gradients disagrees with its own finite differences.
@pytest.mark.parametrize(("name", "is_nested"), [("cnn", False), ("cnn", True), ("transformer", False)])
def test_gradients_for_each_sample(name, is_nested):
    def program(lib, weights):
        model, inputs = models(lib)[name]
        model, scale = model.double(), weights[0, 0] if is_nested else 1
        state = {key: values(lib, *own.shape, seed=len(key)) * scale for key, own in model.named_parameters()}

        def loss(state, input, labels):
            return lib.nn.functional.cross_entropy(lib.func.functional_call(model, state, (input,)) * 0.01, labels)

        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            return lib.vmap(lib.func.grad(loss), (None, 0, 0))(state, inputs, lib.tensor([[0, 1], [4, -100], [2, 2]]))

    with vmap_conformance.counting_loops() as loops:
        agree(program)
    assert not loops


def test_an_ensemble_trains_with_running_statistics_of_its_own():
    def program(lib, weights):
        members = [lib.nn.Sequential(lib.nn.Linear(6, 4), lib.nn.BatchNorm1d(4)).double() for _ in range(3)]
        parameters, buffers = lib.func.stack_module_state(members)
        parameters = {key: values(lib, *own.shape) * weights[0, 0] for key, own in parameters.items()}
        run = lib.vmap(lambda *state: lib.func.functional_call(members[0], state, (weights,)))
        return run(parameters, buffers), buffers

    agree(program)


def cube(lib, rule):
    class Cube(lib.autograd.Function):
        generate_vmap_rule = rule == "generated"

        @staticmethod
        def forward(x, scale, power):
            return x**power * scale, x.argmax(-1)

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.power = inputs[2]
            ctx.mark_non_differentiable(output[1])
            ctx.save_for_backward(*inputs[:2], output[0])

        @staticmethod
        def backward(ctx, grad, _):
            x, scale, result = ctx.saved_tensors
            return grad * ctx.power * x ** (ctx.power - 1) * scale, grad * result / scale, None

    def vmap(info, in_dims, x, scale, power):
        x = x.expand(info.batch_size, *x.shape) if in_dims[0] is None else x.movedim(in_dims[0], 0)
        scale = scale.expand_as(x) if in_dims[1] is None else scale.movedim(in_dims[1], 0)
        return Cube.apply(x, scale, power), (0, 0)

    if rule == "own":
        Cube.vmap = staticmethod(vmap)
    return Cube


@pytest.mark.parametrize("rule", ["generated", "own", "none"])
@pytest.mark.parametrize("nesting", [own for own in NESTINGS if "vmap" in own or "jacrev(jacrev" in own])
def test_custom_functions(nesting, rule):
    def program(lib, weights):
        # PyTorch refuses one without a rule.
        function = cube(lib, "generated" if rule == "none" and lib is torch else rule)

        def f(x):
            return function.apply(x, weights[0], 3)[0].sin()

        leaf = values(lib, 6).requires_grad_()
        names = {"f": f, "total": lambda x: f(x).sum(), "x": values(lib, 3, 6), "leaf": leaf, "y": f(leaf)}
        return eval(nesting, {**vars(lib.func), "lib": lib, **names})

    agree(program)


INDICES = ["i", "i, j", ":, i", "i, :, j", "v", ":, v", "v, :, w", ":, v, w", ":, v, i", "v, 1, w", "..., None, v"]
INDICES += ["[0, 1], i", ":, i, [0, 1]", "v[:, None], w", "i, mask", "mask, :, v", "1:, None, w, ::2", "True, v"]


@pytest.mark.parametrize("subscript", INDICES)
@pytest.mark.parametrize("dims", [(0, 0, 0, 0), (None, 0, None, 0), (0, None, None, None), (3, None, 0, None)])
def test_subscripts_are_as_in_a_loop(subscript, dims):
    def program(lib, weights):
        def f(x, i, v, w):
            names = {"x": x, "i": i, "j": (i + 1) % 3, "v": v, "w": w, "mask": lib.tensor([True, False, True])}
            picked = eval(f"x[{subscript}]", names)
            copy = x + (i + v[0] + w[0]) * 0
            exec(f"copy[{subscript}] = picked.sin()", {**names, "copy": copy, "picked": picked})
            return picked, copy

        batches = values(lib, 3, 3, 3, 3) * weights[0, 0], lib.tensor([2, 0, -1])
        batches += lib.tensor([[0, 1], [2, 1], [-1, 0]]), lib.tensor([[2, 0], [1, 2], [0, 1]])
        args = [own[0] if dim is None else own for own, dim in zip(batches, dims, strict=True)]
        if lib is rushlight:
            return lib.vmap(f, dims)(*args)
        rows = [
            f(*(own if dim is None else own.select(dim, n) for own, dim in zip(args, dims, strict=True)))
            for n in range(3)
        ]
        return [lib.stack(column) for column in zip(*rows, strict=True)]

    with vmap_conformance.counting_loops() as loops:
        agree(program)
    assert not loops


@pytest.mark.parametrize("first", ["float16", "float64", "int64", "uint8"])
@pytest.mark.parametrize("dims", [(0, 0), (0, None), (None, 0)])
@pytest.mark.parametrize("shape", [(), (2,)])
def test_a_batch_of_scalars_promotes_as_one_scalar_does(first, dims, shape):
    for second in ("float32", "int32"):
        a, b = (
            rushlight.ones(3, dtype=getattr(rushlight, first)),
            rushlight.ones(3, *shape, dtype=getattr(rushlight, second)),
        )
        result = rushlight.vmap(rushlight.mul, dims)(a if dims[0] == 0 else a[0], b if dims[1] == 0 else b[0])
        wanted = torch.ones((), dtype=getattr(torch, first)) * torch.ones(shape, dtype=getattr(torch, second))
        assert str(result.dtype) == str(wanted.dtype)
