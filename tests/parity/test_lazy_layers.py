"""Layers that learn their input's size, and `skip_init`."""

import copy
import pickle

import pytest

import rushlight as rl
from tests.parity.optim_helpers import assert_agree, assert_both_raise

CASES = {
    "LazyLinear(3)": (2, 5, 4),
    "LazyLinear(out_features=3, bias=False)": (4,),
    **{f"LazyConv{n}d(4, 2, groups=2)": (2, 6, *[3] * n) for n in (1, 2, 3)},
    **{f"LazyConvTranspose{n}d(2, 2, 2)": (3, *[2] * n) for n in (1, 2, 3)},
    **{f"Lazy{kind}Norm{n}d()": (2, 4, *[3] * n) for kind in ("Batch", "Instance") for n in (1, 2, 3)},
    "LazyBatchNorm1d(affine=False, track_running_stats=False)": (5, 4),
}


@pytest.mark.parametrize("source", CASES)
def test_a_lazy_layer_trains_like_pytorchs(source):
    def run(library):
        library.manual_seed(0)
        layer = eval(source, vars(library.nn)).double()
        before = repr(layer), layer.has_uninitialized_params()
        optimizer = library.optim.SGD([*layer.parameters(), library.zeros(1, requires_grad=True)], lr=0.1)
        x = library.randn(CASES[source], dtype=library.float64, requires_grad=True)
        layer(x).sin().sum().backward()
        optimizer.step()
        kinds = [type(parameter).__name__ for parameter in layer.parameters()]
        return before, type(layer).__name__, kinds, dict(layer.state_dict()), layer(x)

    assert_agree(run)


@pytest.mark.parametrize("other", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_lazy_model_loads_weights(other):
    lazy, x = rl.nn.Sequential(rl.nn.LazyLinear(3), rl.nn.LazyBatchNorm1d()), rl.randn(4, 5)
    trained, loaded = other(lazy), other(lazy)
    trained(x)
    loaded.load_state_dict(lazy.state_dict())
    with pytest.raises(RuntimeError, match="Unexpected keys"):
        loaded.load_state_dict({**trained.state_dict(), "other": x})
    assert loaded[0].has_uninitialized_params()
    loaded.load_state_dict(trained.state_dict())
    with pytest.raises(RuntimeError, match=r"the loaded weight has shape \[3, 5\].* needs \[3, 2\]"):
        loaded(rl.ones(4, 2))
    assert rl.equal(loaded.eval()(x), trained.eval()(x)) and repr(loaded) == repr(trained)


@pytest.mark.parametrize("misuse", ["weight.numel()", "nn.init.normal_(weight)", "nn.init.zeros_(weight)"])
def test_a_weight_without_a_shape_refuses_use(misuse):
    assert_both_raise(lambda library: eval(misuse, {"nn": library.nn, "weight": library.nn.LazyLinear(2).weight}))


def test_a_lazy_module_of_ones_own():
    def run(library):
        class Scale(library.nn.modules.lazy.LazyModuleMixin, library.nn.Module):
            def __init__(self):
                super().__init__()
                self.weight = library.nn.UninitializedParameter()

            def initialize_parameters(self, x):
                self.weight.materialize(x.shape[-1:])
                library.nn.init.constant_(self.weight, 3)

            def forward(self, x):
                return self.weight * x

        scale = Scale()
        return scale(library.ones(2, 3)), scale(library.ones(3))

    assert_agree(run)


def test_skip_init_draws_nothing():
    def run(library):
        library.manual_seed(0)
        layer = library.nn.utils.skip_init(library.nn.Linear, 3, 2, bias=False)
        return repr(layer), tuple(layer.weight.shape), library.nn.Linear(2, 2).weight

    assert_agree(run, atol=1e-7)
