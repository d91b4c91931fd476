"""`autograd.functional`, weight averaging, global settings and other small things that scripts reach for."""

import pytest

import rushlight as rl
from tests.parity.optim_helpers import assert_agree, assert_both_raise

DERIVATIVES = [
    "A.jacobian(lambda a: a.sin() @ a.T, x, create_graph=graph)",
    "A.jacobian(pair, (x, y), create_graph=graph)",
    "A.jacobian(lambda a, b: a * b**2, (y, y), create_graph=graph)",
    "A.jacobian(lambda a: a.new_ones(2), x)",
    "A.hessian(scalar, (x, y), create_graph=graph)",
    "A.hessian(lambda a: 2 * a.sum(), y)",
    "A.vjp(pair, (x, y), (x[:, 0], y), create_graph=graph)",
    "A.vjp(lambda a: a.exp().sum(), x)",
    "A.jvp(pair, (x, y), (x * 2, y + 1), create_graph=graph)",
    "A.jvp(lambda a: (a.exp(), y * 1), x, x)",
    "A.vhp(scalar, (x, y), (x * 2, y + 1), create_graph=graph)",
    "A.hvp(scalar, (x, y), (x * 2, y + 1), create_graph=graph)",
]


def names(library, **more):
    library.manual_seed(0)
    x, y = (library.randn(shape, dtype=library.float64, requires_grad=True) for shape in ((2, 3), (3,)))
    functions = {"pair": lambda a, b: (a @ b.sin(), b**3), "scalar": lambda a, b: (a @ b).tanh().sum()}
    return {"lib": library, "A": library.autograd.functional, "x": x, "y": y, **functions, **more}


def leaves(value):
    return [leaf for each in value for leaf in leaves(each)] if isinstance(value, tuple) else [value]


@pytest.mark.parametrize("graph", [False, True])
@pytest.mark.parametrize("source", DERIVATIVES)
def test_functional_derivatives(source, graph):
    def run(library):
        known = names(library, graph=graph)
        with library.no_grad():
            result = eval(source, known)
        total = sum(leaf.sin().sum() for leaf in leaves(result))
        if not (graph and "graph" in source):
            return result, total.requires_grad
        with library.enable_grad():
            total = sum(leaf.sin().sum() for leaf in leaves(eval(source, known)))
        return result, library.autograd.grad(total, (known["x"], known["y"]), materialize_grads=True)

    assert_agree(run)


@pytest.mark.parametrize(
    "source",
    [
        "A.jacobian(pair, (x, y), strict=True)",
        "A.jacobian(pair, [x, y])",
        "A.hessian(lib.exp, x)",
        "A.vjp(lib.exp, x)",
        "A.jvp(lib.exp, x, y)",
        "x.detach().set_(lib.ones(2))",
        "lib.func.functional_call(lib.nn.Linear(3, 2), {'weight': x}, y, strict=True)",
        "lib.use_deterministic_algorithms(1)",
        "lib.tensor([[1.0, 2], [2, 4]]).inverse()",
        "lib.linalg.solve(x @ x.T, y)",
        "lib.ones(2, 2, dtype=lib.long).det()",
        "lib.hann_window(4, dtype=lib.long)",
    ],
)
def test_refusals(source):
    def run(library):
        try:
            eval(source, names(library))
        except library.linalg.LinAlgError as error:
            raise ArithmeticError from error

    assert_both_raise(run)


@pytest.mark.parametrize(
    "source",
    [
        "(z := lib.zeros(1).double(), z.set_(x.detach()).mul_(2), x.detach())",
        "y.detach().clone().set_(x.detach().view(-1), 1, (2, 2), (1, 2))",
        "y.detach().clone().set_()",
        "lib.sparse.FloatTensor(lib.tensor([[0, 2, 2], [1, 0, 1]]), y.detach(), (3, 2))",
        "x.detach().apply_(lambda value: value * value)",
        "[lib.hann_window(n, periodic, dtype=lib.float64) for n in (0, 1, 2, 7) for periodic in (False, True)]",
        "[window(6, dtype=lib.float64) for window in (lib.hamming_window, lib.blackman_window, lib.bartlett_window)]",
        "A.hessian(lambda a: a.det() + a.inverse().sum() + a.slogdet()[1], x @ x.T)",
        "[f(lib.tensor([[[0.0, 1], [1, 0]], [[1, 2], [2, 4]]])) for f in (lib.det, lib.logdet)]",
        "lib.linalg.inv(lib.tensor([[1e-20, 2e-20], [1, 1]], dtype=lib.float64))",
    ],
)
def test_expressions(source):
    assert_agree(lambda library: eval(source, names(library)))


@pytest.mark.parametrize(
    "options",
    [
        "{}",
        "{'use_buffers': True, 'multi_avg_fn': swa.get_ema_multi_avg_fn(0.7)}",
        "{'avg_fn': swa.get_ema_avg_fn(0.9)}",
        "{'avg_fn': lambda average, current, count: (average + count * current) / (count + 1)}",
    ],
)
@pytest.mark.parametrize(("strategy", "epochs"), [("cos", 3), ("linear", 4), ("cos", 0)])
def test_weight_averaging(options, strategy, epochs):
    def run(library):
        nn, swa = library.nn, library.optim.swa_utils
        library.manual_seed(0)
        model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4)).double()
        batches = [(library.randn(5, 3).double(), None) for _ in range(6)]
        averaged, optimizer = (
            swa.AveragedModel(model, **eval(options, {"swa": swa})),
            library.optim.SGD(model.parameters(), lr=0.3),
        )
        scheduler, rates = swa.SWALR(optimizer, 0.05, epochs, strategy), []
        for x, _ in batches:
            optimizer.zero_grad()
            model(x).sin().sum().backward()
            optimizer.step()
            scheduler.step()
            averaged.update_parameters(model)
            rates += scheduler.get_last_lr()
        before = {name: tensor.clone() for name, tensor in averaged.state_dict().items()}
        swa.update_bn(batches, averaged.eval())
        return rates, before, averaged(batches[0][0]), averaged.training, averaged.module[1].momentum

    assert_agree(run, rtol=1e-5, atol=1e-7)


def test_the_determinant_has_its_true_gradient_at_a_singular_matrix():
    """PyTorch gives zeros here."""
    singular = rl.tensor([[1, 2, 3], [2, 4, 6], [0, 1, 5]], dtype=rl.float64, requires_grad=True)
    assert rl.autograd.gradcheck(rl.det, (singular,))


def test_a_functional_call_differentiates_through_an_update():
    def run(library):
        nn, x = library.nn, names(library)["x"]
        model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Linear(3, 3), nn.GRU(3, 2)).double()
        model[2].weight = model[0].weight
        own, mean = dict(model.named_parameters()), {"1.running_mean": x.new_ones(3)}
        slopes = library.autograd.grad(model(x)[0].sum(), own.values(), create_graph=True)
        stepped = {name: weight - 0.1 * slope for (name, weight), slope in zip(own.items(), slopes, strict=True)}
        loss = library.func.functional_call(model, (stepped, mean), x)[0].sin().sum()
        assert all(own[name] is weight for name, weight in model.named_parameters())
        return library.autograd.grad(loss, own.values()), mean, model[1].running_mean

    assert_agree(run, atol=1e-7)


def test_the_older_profiler_and_autocast_decorators():
    class Twice(rl.autograd.Function):
        forward = staticmethod(rl.cuda.amp.custom_fwd(cast_inputs=rl.float32)(lambda ctx, x: x * 2))
        backward = staticmethod(rl.cuda.amp.custom_bwd(lambda ctx, grad: grad * 2))

    x = rl.ones(1, requires_grad=True)
    older = rl.autograd.profiler
    with (
        older.profile(enabled=False) as nothing,
        older.profile(use_cuda=False) as profile,
        older.record_function("a step"),
        rl.cuda.nvtx.range("a mark"),
    ):
        Twice.apply(x).backward()
    assert (nothing, x.grad) == (None, 2) and "a step" in profile.key_averages().table()


def test_settings_are_read_back():
    def run(library):
        seen = []
        for mode in ("warn", 2, 0):
            library.set_deterministic_debug_mode(mode)
            seen += [library.are_deterministic_algorithms_enabled(), library.get_deterministic_debug_mode()]
        try:
            library.set_default_tensor_type("torch.DoubleTensor")
            seen.append(library.ones(1))
        finally:
            library.set_default_tensor_type(library.FloatTensor)
        with library.nn.attention.sdpa_kernel(library.nn.attention.SDPBackend.MATH):
            return seen, library.compiler.is_compiling(), library.mps.is_available(), library.version.hip

    with pytest.warns(UserWarning, match="deprecated"):
        assert_agree(run)


def test_compile_returns_the_model_itself():
    model = rl.nn.ReLU()
    assert rl.compile(model, mode="max-autotune") is rl.compile(fullgraph=True)(model) is model
    assert rl.compiler.disable(model) is rl._dynamo.disable(recursive=False)(model) is model
