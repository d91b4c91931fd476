"""Every optimizer and option against PyTorch, unbroken and resumed."""

import copy
import inspect
import pickle

import numpy as np
import pytest

import rushlight as rl
from tests.parity.optim_helpers import assert_agree, assert_both_raise, assert_same, convert, torch, train, weights

pytestmark = pytest.mark.any_device

SHARED = [{}, {"lr": 0.05, "weight_decay": 0.1}, {"maximize": True, "weight_decay": 0.1}, {"foreach": False}]
MOMENTS = {"betas": (0.5, 0.7), "eps": 0.01}
DECOUPLED = {"lr": 0.1, "weight_decay": 0.2, "decoupled_weight_decay": True}
OPTIONS = {
    "SGD": [
        {"momentum": 0.9},
        {"momentum": 0.8, "dampening": 0.3, "weight_decay": 0.1, "maximize": True},
        {"momentum": 0.8, "nesterov": True},
    ],
    "Adam": [MOMENTS, MOMENTS | {"amsgrad": True}, DECOUPLED, {"fused": True}],
    "AdamW": [MOMENTS, MOMENTS | {"amsgrad": True}],
    "Adamax": [MOMENTS],
    "NAdam": [MOMENTS, DECOUPLED, {"momentum_decay": 0.5}],
    "RAdam": [MOMENTS, DECOUPLED],
    "Adadelta": [{"rho": 0.5, "eps": 0.01}],
    "Adagrad": [{"lr_decay": 0.2, "initial_accumulator_value": 0.5, "eps": 0.01}],
    "RMSprop": [
        {"alpha": 0.7, "eps": 0.01},
        {"momentum": 0.6},
        {"centered": True},
        {"momentum": 0.6, "centered": True},
    ],
    "ASGD": [{"lr": 0.1, "lambd": 0.2, "alpha": 0.5, "t0": 3}],
    "Adafactor": [{"lr": 0.5, "beta2_decay": -0.5, "eps": (0.3, 2.0), "d": 1.2}],
}
DENSE = [(name, options) for name, own in OPTIONS.items() for options in SHARED + own]
DENSE += [("Rprop", {}), ("Rprop", {"lr": 0.3, "etas": (0.3, 1.5), "step_sizes": (0.05, 0.6), "maximize": True})]
SPARSE = [
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.8, "dampening": 0.2, "maximize": True}),
    ("SGD", {"lr": 0.1, "momentum": 0.8, "nesterov": True}),
    ("Adagrad", {"lr": 0.1, "lr_decay": 0.1, "initial_accumulator_value": 0.2}),
    ("Adagrad", {"maximize": True}),
    ("SparseAdam", {}),
    ("SparseAdam", MOMENTS | {"lr": 0.1, "maximize": True}),
]
NAMES = [*OPTIONS, "SparseAdam", "LBFGS", "Rprop", "Muon"]


def build(library, name, params, options):
    groups = [{"params": params[:2]}, {"params": params[2], "lr": 0.02}]
    return getattr(library.optim, name)(params[:1] if name == "SparseAdam" else groups, **options)


def resumed(first, second, name, options, sparse):
    """Six steps on one library, then six on the other, in an optimizer that learns its options from the state."""
    params = weights(first)
    optimizer = build(first, name, params, options)
    train(first, optimizer, params, range(6), sparse)
    saved = convert(optimizer.state_dict(), second)
    params = [param.requires_grad_() for param in convert(params, second)]
    optimizer = build(second, name, params, {})
    optimizer.load_state_dict(saved)
    train(second, optimizer, params, range(6, 12), sparse)
    return params


@pytest.mark.parametrize(
    ("name", "options", "sparse"), [(*c, False) for c in DENSE] + [(*c, True) for c in SPARSE], ids=str
)
def test_a_run_equals_pytorchs_however_it_is_resumed(name, options, sparse):
    def unbroken(library):
        params = weights(library)
        optimizer = build(library, name, params, options)
        train(library, optimizer, params, range(12), sparse)
        return params, optimizer.state_dict(), repr(optimizer)

    ours = unbroken(rl)
    assert_same(ours, unbroken(torch), atol=1e-7)
    for first, second in ((rl, torch), (torch, rl)):
        assert_same(resumed(first, second, name, options, sparse), ours[0], atol=1e-7)
    assert_same(resumed(rl, rl, name, options, sparse), ours[0], rtol=1e-14 if sparse else 0, atol=0)

    for duplicate in (lambda both: pickle.loads(pickle.dumps(both)), copy.deepcopy):
        params = weights(rl)
        optimizer = build(rl, name, params, options)
        train(rl, optimizer, params, range(6), sparse)
        params, optimizer = duplicate((params, optimizer))
        train(rl, optimizer, params, range(6, 12), sparse)
        assert_same(params, ours[0], rtol=0, atol=0)


@pytest.mark.parametrize("name", OPTIONS)
def test_float32_with_a_tensor_for_the_rate(name):
    def run(library):
        params, rate = weights(library, "float32"), library.tensor(0.01)
        optimizer = build(library, name, params, {"lr": rate})
        train(library, optimizer, params, range(5))
        rate.mul_(3)
        train(library, optimizer, params, range(5, 10))
        return params, optimizer.state_dict()

    assert_agree(run, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", NAMES)
def test_arguments_and_defaults(name):
    def signature(library):
        parameters = inspect.signature(getattr(library.optim, name)).parameters.values()
        return [(each.name, each.kind, each.default) for each in parameters]

    assert_agree(signature)


@pytest.mark.parametrize(
    "options",
    [
        {"lr": 0.1, "max_iter": 4},
        {"lr": 0.3, "max_iter": 5, "history_size": 3},
        {"lr": 0.1, "max_iter": 9, "max_eval": 3, "maximize": True},
        {"max_iter": 3, "line_search_fn": "strong_wolfe"},
        {"max_iter": 3, "max_eval": 20, "line_search_fn": "strong_wolfe", "history_size": 2},
        {"lr": 50, "max_iter": 2, "max_eval": 25, "line_search_fn": "strong_wolfe"},
        {"lr": 1e-3, "max_iter": 2, "max_eval": 25, "line_search_fn": "strong_wolfe", "maximize": True},
        {"lr": 1e-4, "max_iter": 2, "line_search_fn": "strong_wolfe"},
        {"line_search_fn": "strong_wolfe", "tolerance_grad": 0.5},
        {"line_search_fn": "strong_wolfe", "tolerance_change": 0.01},
    ],
    ids=str,
)
def test_lbfgs_visits_pytorchs_points(options):
    def run(libraries):
        params, saved, losses = weights(rl), None, []
        for library in libraries:
            params = [param.requires_grad_() for param in convert(params, library)]
            optimizer = library.optim.LBFGS(params, **options)
            if saved:
                optimizer.load_state_dict(convert(saved, library))

            def closure(optimizer=optimizer, params=params):
                optimizer.zero_grad()
                x = params[0].reshape(-1)
                loss = (3 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum() + params[2].cosh()
                loss = -loss if options.get("maximize") else loss
                loss.backward()
                losses.append(loss.item())
                return loss

            for _ in range(5):
                losses.append(optimizer.step(closure).item())
            saved = optimizer.state_dict()
        state = saved["state"][0]
        return losses, params, sorted(state), state["func_evals"], state["n_iter"], saved["param_groups"]

    expected = run([torch, torch])
    for libraries in ([rl, rl], [rl, torch], [torch, rl]):
        assert_same(run(libraries), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(("name", "options"), SPARSE, ids=str)
def test_sparse_gradients_of_single_elements_and_of_none(name, options):
    def run(library):
        table = weights(library)[0]
        optimizer = getattr(library.optim, name)([table], **options)
        for threshold in (0.3, 100, -0.2):
            table.grad = (table * (table > threshold)).detach().to_sparse()
            optimizer.step()
        return table, optimizer.state_dict()

    assert_agree(run)


@pytest.mark.parametrize("name", [name for name in OPTIONS if name != "Adafactor"])  # PyTorch's divides by the size
def test_strided_and_empty_parameters_with_numpy_and_tensor_settings(name):
    def run(library):
        table, row, _ = (each.detach() for each in weights(library))
        params = [each.requires_grad_() for each in (table.t(), row[::2], row[:0])]
        decay = library.tensor(0.25) if name == "SGD" else np.float32(0.25)
        optimizer = getattr(library.optim, name)(params, lr=np.float64(0.1), weight_decay=decay)
        for _ in range(3):
            optimizer.zero_grad()
            sum(param.sin().sum() for param in params).backward()
            optimizer.step()
        return table, row

    assert_agree(run)


def complex_run(library, name, options, resume_in):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=(3, 2)) + 1j * rng.normal(size=(3, 2)), rng.normal(size=4), np.array(1 - 2j)]
    params, saved = [library.tensor(array) for array in arrays], None
    for each in (library, resume_in):
        params = [param.requires_grad_() for param in convert(params, each)]
        optimizer = getattr(each.optim, name)(params, **options)
        if saved:
            optimizer.load_state_dict(convert(saved, each))

        def closure(optimizer=optimizer, params=params, each=each):
            optimizer.zero_grad()
            loss = sum((param * param - 0.5j).abs().sum() for param in params)
            loss.backward()
            if name != "LBFGS":
                each.nn.utils.clip_grad_norm_(params, 3.0)
            return loss

        for _ in range(3):
            optimizer.step(closure)
        saved = optimizer.state_dict()
    return params, None if name == "LBFGS" else saved["state"]


@pytest.mark.parametrize(
    ("name", "options"),
    [case for case in DENSE if case[0] != "Adafactor" and case[1] not in (*SHARED[::3], {"fused": True})]
    + [("LBFGS", {"lr": 0.1, "max_iter": 2})],
    ids=str,
)
def test_complex_parameters(name, options):
    expected = complex_run(torch, name, options, torch)
    for first, second in ((rl, rl), (torch, rl)):
        found = complex_run(first, name, options, second)
        for state in (*(found[1] or {}).values(), *(expected[1] or {}).values()):
            for key in ("eta", "mu", "mu_product"):  # PyTorch loads them in the parameter's dtype
                state.pop(key, None)
        assert_same(found, expected, atol=1e-6)


@pytest.mark.filterwarnings("ignore:Complex modules")
def test_complex_modules_are_cast_initialised_and_averaged():
    def run(library):
        library.manual_seed(0)
        model = library.nn.Sequential(library.nn.Linear(3, 2), library.nn.BatchNorm1d(2)).to(library.complex64)
        dtypes = [str(value.dtype) for value in model.double().to(library.complex128).state_dict().values()]
        averaged = library.optim.swa_utils.AveragedModel(model[0])
        for fill in (library.nn.init.xavier_uniform_, library.nn.init.kaiming_normal_, library.nn.init.eye_):
            fill(model[0].weight)
            averaged.update_parameters(model[0])
        return dtypes, averaged.module.weight

    if rl.empty(0).is_cpu:  # a GPU draws other numbers
        assert_agree(run)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"nesterov": False, "momentum": 0.5, "adjust_lr_fn": "match_rms_adamw", "weight_decay": 0},
        {"ns_coefficients": (1.5, -0.5, 0.0), "ns_steps": 8, "adjust_lr_fn": "spectral_unclamped"},
    ],
    ids=str,
)
def test_muon(options):
    def run(libraries):
        rng, saved = np.random.default_rng(0), None
        params = [rl.tensor(rng.normal(size=shape), dtype=rl.float32) for shape in ((9, 4), (3, 8))]
        for library in libraries:
            params = convert(params, library)
            optimizer = library.optim.Muon(params, lr=0.05, **options)
            if saved:
                optimizer.load_state_dict(convert(saved, library))
            for _ in range(3):
                for param in params:
                    param.grad = library.tensor(rng.normal(size=tuple(param.shape)), dtype=library.float32)
                optimizer.step()
            saved = optimizer.state_dict()
        return params, saved

    for libraries in ([rl, rl], [rl, torch], [torch, rl]):
        assert_same(run(libraries), run([torch, torch]), atol=4e-3)  # the iteration is in bfloat16


def test_a_complex_orthogonal_weight_is_unitary():
    weight = rl.nn.init.orthogonal_(rl.empty(2, 3, dtype=rl.complex128))
    assert_same(weight @ weight.mH, rl.eye(2, dtype=rl.complex128))


def test_named_parameters_and_added_groups():
    def run(library):
        params = weights(library)
        optimizer = library.optim.Adagrad([("table", params[0]), ("bias", params[1])], initial_accumulator_value=0.3)
        train(library, optimizer, params, range(3))
        optimizer.add_param_group({"params": [("gain", params[2])], "lr": 0.5, "note": "late"})
        train(library, optimizer, params, range(3, 6))
        return params, optimizer.state_dict(), repr(optimizer)

    assert_agree(run)


def test_momentum_turned_on_later_and_gradients_kept_as_zeros():
    def run(library):
        params = weights(library)
        optimizer = library.optim.SGD(params, lr=0.1, dampening=0.5)
        train(library, optimizer, params, range(3))
        optimizer.param_groups[0]["momentum"] = 0.9
        train(library, optimizer, params, range(3, 6))
        optimizer.zero_grad(set_to_none=False)
        optimizer.step()
        return params, [param.grad for param in params], optimizer.state_dict()

    assert_agree(run)


@pytest.mark.parametrize("name", ["SGD", "Adam", "NAdam", "RMSprop"])
def test_an_old_checkpoint_with_plain_counts_and_fewer_options(name):
    def run(library):
        params = weights(library)
        optimizer = build(library, name, params, {})
        train(library, optimizer, params, range(3))
        saved = optimizer.state_dict()
        for group in saved["param_groups"]:
            del group["maximize"], group["foreach"], group["differentiable"]
        for state in saved["state"].values():
            state["step"] = int(state["step"])
        optimizer.load_state_dict(saved)
        train(library, optimizer, params, range(3, 6))
        return params, optimizer.state_dict()["param_groups"]

    assert_agree(run)


def test_a_users_optimizer_with_hooks_and_a_closure():
    def run(library):
        class SignDescent(library.optim.Optimizer):
            def __init__(self, params, lr):
                super().__init__(params, {"lr": lr})

            @library.no_grad()
            def step(self, closure=None, boost=1):
                for group in self.param_groups:
                    for param in group["params"]:
                        if param.grad is not None:
                            self.state[param].setdefault("seen", []).append(param.grad.clone())
                            param.add_(param.grad.sign(), alpha=-group["lr"] * boost)

        params, log = weights(library), []
        optimizer = SignDescent(params, 0.1)
        optimizer.register_step_pre_hook(lambda _, args, kwargs: (args, kwargs | {"boost": 2}))
        handle = optimizer.register_step_post_hook(lambda _, args, kwargs: log.append((len(args), dict(kwargs))))
        optimizer.register_state_dict_pre_hook(lambda _: log.append("second"))
        optimizer.register_state_dict_pre_hook(lambda _: log.append("first"), prepend=True)
        optimizer.register_state_dict_post_hook(lambda _, saved: {"wrapped": saved})
        optimizer.register_load_state_dict_pre_hook(lambda _, saved: saved["wrapped"])
        optimizer.register_load_state_dict_post_hook(lambda _: log.append("loaded"))
        train(library, optimizer, params, range(2))
        handle.remove()
        optimizer.load_state_dict(optimizer.state_dict())
        train(library, optimizer, params, range(2, 4))

        def closure():
            loss = params[1].exp().sum()
            loss.backward()
            return loss

        with library.no_grad():
            loss = library.optim.Adam(params).step(closure)
        return params, log, optimizer.state_dict(), loss

    assert_agree(run)


def stepped(library, name, sparse, **options):
    params = weights(library)
    train(library, build(library, name, params, options), params, [1], sparse)


def complex_step(library, name):
    param = library.ones(2, 2, dtype=library.complex64)
    param.grad = param.clone()
    if name == "clip":
        library.nn.utils.clip_grad_value_([param], 1.0)
    else:
        getattr(library.optim, name)([param]).step()


MISTAKES = {
    **{
        f"complex {name}": lambda lib, p, name=name: complex_step(lib, name)
        for name in ("Adafactor", "Muon", "SparseAdam", "clip")
    },
    "Muon on a vector": lambda lib, p: lib.optim.Muon(p),
    "Muon's scaling": lambda lib, p: lib.optim.Muon(p[:1], adjust_lr_fn="other"),
    "Rprop's factors": lambda lib, p: lib.optim.Rprop(p, etas=(1.2, 0.5)),
    "Adafactor's eps": lambda lib, p: lib.optim.Adafactor(p, eps=(-1, 0.1)),
    "Adafactor's d": lambda lib, p: lib.optim.Adafactor(p, d=0.5),
    "sparse ASGD": lambda lib, p: stepped(lib, "ASGD", True),
    "one tensor": lambda lib, p: lib.optim.SGD(p[0]),
    "no parameters": lambda lib, p: lib.optim.SGD([]),
    "a set": lambda lib, p: lib.optim.SGD([{"params": set(p)}]),
    "a number": lambda lib, p: lib.optim.SGD([1.0]),
    "no leaf": lambda lib, p: lib.optim.SGD([p[0] * 2]),
    "in two groups": lambda lib, p: lib.optim.SGD([{"params": p}, {"params": p[0]}]),
    "some names": lambda lib, p: lib.optim.SGD([("a", p[0]), p[1]]),
    "names in some groups": lambda lib, p: lib.optim.SGD([{"params": [("a", p[0])]}, {"params": p[1]}]),
    "group is no dict": lambda lib, p: lib.optim.SGD(p[:1]).add_param_group(p[1:]),
    "negative rate": lambda lib, p: lib.optim.SGD(p, lr=-1),
    "NaN rate": lambda lib, p: lib.optim.Adam(p, lr=float("nan")),
    "long tensor rate": lambda lib, p: lib.optim.Adam(p, lr=lib.ones(2)),
    "beta of 1": lambda lib, p: lib.optim.AdamW(p, betas=(0.9, 1.0)),
    "rho above 1": lambda lib, p: lib.optim.Adadelta(p, rho=1.1),
    "negative decay": lambda lib, p: lib.optim.RMSprop(p, weight_decay=-1),
    "nesterov alone": lambda lib, p: lib.optim.SGD(p, nesterov=True),
    "SparseAdam at rate 0": lambda lib, p: lib.optim.SparseAdam(p, lr=0),
    "LBFGS groups": lambda lib, p: lib.optim.LBFGS([{"params": p[0]}, {"params": p[1]}]),
    "other group sizes": lambda lib, p: lib.optim.SGD(p).load_state_dict(lib.optim.SGD(p[:1]).state_dict()),
    "sparse Adam": lambda lib, p: stepped(lib, "Adam", True),
    "dense SparseAdam": lambda lib, p: stepped(lib, "SparseAdam", False),
    "sparse SGD decay": lambda lib, p: stepped(lib, "SGD", True, weight_decay=0.1),
    "sparse Adagrad decay": lambda lib, p: stepped(lib, "Adagrad", True, weight_decay=0.1),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_mistakes_raise_pytorchs_exception(mistake):
    assert_both_raise(lambda library: MISTAKES[mistake](library, weights(library)))


@pytest.mark.parametrize(
    "name, options", [case for case in DENSE if "fused" not in case[1] and case[0] != "Adafactor"], ids=str
)
def test_differentiable_steps_give_the_usual_weights_and_their_gradient(name, options):
    def descend(library, start, differentiable):
        weight = start.clone() if differentiable else start.detach().clone()
        optimizer = getattr(library.optim, name)([weight], **options, differentiable=differentiable)
        for step in range(8):
            weight.grad = (weight * (step + 1)).sin() + 0.1
            optimizer.step()
        return weight

    values = [0.3, -1.2, 2.0]
    start = rl.tensor(values, dtype=rl.float64, requires_grad=True)
    expected = descend(torch, torch.tensor(values, dtype=torch.float64), False)
    np.testing.assert_allclose(descend(rl, start, True).tolist(), expected.tolist(), rtol=1e-6)
    assert rl.autograd.gradcheck(lambda start: descend(rl, start, True), start)


@pytest.mark.parametrize("name", ["Adam", "ASGD"])
def test_differentiable_steps_of_complex_weights(name):
    def descend(start):
        weight = rl.view_as_complex(start).clone()
        optimizer = getattr(rl.optim, name)([weight], lr=0.1, differentiable=True)
        for _ in range(3):
            weight.grad = (weight * 2).sin()
            optimizer.step()
        return rl.view_as_real(weight)

    assert rl.autograd.gradcheck(descend, rl.tensor([[0.3, -0.2], [0.5, 0.4]], dtype=rl.float64, requires_grad=True))
