"""`nn.init` and `nn.utils` against PyTorch's."""

import copy
import math

import pytest

import rushlight
from tests.parity.nn_helpers import Inputs, compare, exercise, plain, seeded_run, torch

FILLS = [
    ("uniform_", {"a": -2, "b": 3}),
    ("normal_", {"mean": 1, "std": 2}),
    *(("trunc_normal_", bounds) for bounds in ({}, {"std": 0.02}, {"a": -0.39, "b": 0.39}, {"a": -0.38, "b": 0.38})),
    *(("trunc_normal_", bounds) for bounds in ({"a": 1, "b": 3}, {"mean": 4, "std": 2, "a": -3, "b": -1})),
    ("constant_", {"val": 0.3}),
    ("ones_", {}),
    ("zeros_", {}),
    *((name, {"gain": 2}) for name in ("xavier_uniform_", "xavier_normal_", "orthogonal_")),
    *(
        (name, options)
        for name in ("kaiming_uniform_", "kaiming_normal_")
        for options in ({}, {"a": 0.5}, {"mode": "fan_out", "nonlinearity": "tanh"})
    ),
]
SHAPED_FILLS = [
    *((name, options, shape) for name, options in FILLS for shape in ((5, 3), (4, 3, 2, 5), (0, 3))),
    ("eye_", {}, (3, 5)),
    ("sparse_", {"sparsity": 0.3, "std": 1}, (7, 4)),
    *(
        ("dirac_", {"groups": groups}, shape)
        for groups in (1, 2)
        for shape in ((4, 3, 3), (6, 2, 2, 3), (2, 5, 1, 2, 3))
    ),
]


@pytest.mark.parametrize(("name", "options", "shape"), SHAPED_FILLS)
def test_initialiser_draws_pytorchs_numbers(name, options, shape):
    def run(lib):
        weight = lib.nn.Parameter(lib.empty(shape))
        old_name = getattr(lib.nn.init, name[:-1], None)
        same = getattr(lib.nn.init, name)(weight, **options) is weight
        return weight, same, weight.is_leaf, old_name and old_name(lib.empty(shape), **options), lib.rand(1)

    compare(run)


@pytest.mark.parametrize("name", ["uniform_", "trunc_normal_", "xavier_normal_", "kaiming_uniform_", "orthogonal_"])
def test_initialiser_uses_the_generator_given(name):
    def run(lib):
        weight = lib.empty(4, 5, dtype=lib.float64)
        return getattr(lib.nn.init, name)(weight, generator=lib.Generator().manual_seed(3)), lib.rand(1)

    compare(run, 1e-12)


def test_gains():
    names = ["linear", "conv2d", "conv_transpose3d", "sigmoid", "tanh", "relu", "selu", "leaky_relu"]
    compare(lambda lib: [lib.nn.init.calculate_gain(name, slope) for name in names for slope in (None, 0.3)])


def trained_once(lib):
    model = lib.nn.Sequential(lib.nn.Linear(3, 4), lib.nn.Linear(4, 2))
    model[1].bias.requires_grad_(False)
    (model(Inputs(lib).x(5, 3)) ** 2).sum().backward()
    return model


@pytest.mark.parametrize("order", [1, 2, 3.5, math.inf, "inf"])
@pytest.mark.parametrize("limit", [0.1, 1000])
def test_clip_grad_norm(order, limit):
    def run(lib):
        model = trained_once(lib)
        norm = lib.nn.utils.clip_grad_norm_(model.parameters(), limit, order)
        alone = lib.nn.utils.clip_grad_norm_(model[0].weight, limit / 2, order)
        return norm, alone, [p.grad for p in model.parameters()], lib.nn.utils.clip_grad_norm_([], limit)

    compare(run)


def test_clip_grad_value():
    def run(lib):
        model = trained_once(lib)
        lib.nn.utils.clip_grad_value_(model.parameters(), 0.2)
        return [p.grad for p in model.parameters()]

    compare(run)


def test_clipping_counts_a_sparse_gradient_as_its_dense_form():
    def run(lib):
        table = lib.nn.Embedding(5, 2, sparse=lib is rushlight)
        (table(lib.tensor([1, 3, 1])) ** 2).sum().backward()
        return lib.nn.utils.clip_grad_norm_(table.parameters(), 0.5), table.weight.grad

    compare(run)


def test_parameters_to_and_from_a_vector():
    def run(lib):
        model = trained_once(lib)
        vector = lib.nn.utils.parameters_to_vector(model.parameters())
        lib.nn.utils.vector_to_parameters(vector * 2, model.parameters())
        return vector, vector.requires_grad, model.state_dict(), [p.is_leaf for p in model.parameters()]

    compare(run)


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("lengths", [[4, 2, 2, 1], [2, 3, 2, 3], [1, 4, 3, 2]])
def test_packing_and_padding(batch_first, lengths):
    def run(lib):
        rnn, data, ordered = lib.nn.utils.rnn, Inputs(lib, "float64"), lengths == sorted(lengths, reverse=True)
        packed = rnn.pack_padded_sequence(data.x(4, 4, 3), lib.tensor(lengths), batch_first, ordered)
        padded = rnn.pad_packed_sequence(packed, batch_first, -1.0, 6)
        parts = [data.x(length, 2) for length in lengths]
        sides = [rnn.pad_sequence(parts, batch_first, 9.0, side) for side in ("left", "right")]
        listed = rnn.pack_sequence(parts, ordered)
        unpadded = rnn.unpad_sequence(sides[1].clone(), lib.tensor(lengths), batch_first)
        results = [packed, padded, sides, listed, rnn.unpack_sequence(listed), unpadded, packed.float()]
        data.backward(results[:-1])
        return results, [leaf.grad for leaf in data.leaves], [side.is_contiguous() for side in sides]

    compare(run, 1e-12)


LAYERS = {
    "linear": (lambda nn: nn.Linear(4, 3), "weight"),
    "conv": (lambda nn: nn.Conv1d(4, 3, 2), "weight"),
    "transposed": (lambda nn: nn.ConvTranspose1d(4, 3, 2), "weight"),
    "lstm": (lambda nn: nn.LSTM(4, 3), "weight_hh_l0"),
    "vector": (lambda nn: nn.Linear(4, 3), "bias"),
}
NORMS = [
    *(("weight_norm", options) for options in ({}, {"dim": None}, {"dim": 1})),
    *(("spectral_norm", options) for options in ({}, {"n_power_iterations": 3, "eps": 1e-3}, {"dim": 1})),
]


@pytest.mark.parametrize("hooked", [True, False])
@pytest.mark.parametrize(
    ("kind", "norm", "options"),
    [(kind, *norm) for kind in LAYERS for norm in NORMS if kind != "vector" or norm[1] != {"dim": 1}],
)
def test_weight_and_spectral_norm(kind, norm, options, hooked):
    make, name = LAYERS[kind]
    if (kind, norm, hooked) == ("lstm", "spectral_norm", False):
        # PyTorch's LSTM reads a weight, and so iterates, more than once a call: compare where both end up.
        options = {**options, "n_power_iterations": 20}

    def run(lib):
        utils = lib.nn.utils
        layer = getattr(utils if hooked else utils.parametrizations, norm)(make(lib.nn), name, **options)
        record = exercise(layer, lambda layer, data: [layer(data.x(2, 4, 4)) for _ in range(2)], Inputs(lib))
        (getattr(utils, f"remove_{norm}") if hooked else utils.parametrize.remove_parametrizations)(layer, name)
        return record, repr(layer), layer.state_dict(), [type(p).__name__ for p in layer.parameters()]

    compare(run, 1e-4)


def test_normed_state_dicts_load_where_pytorch_loads_them():
    def run(lib):
        utils = lib.nn.utils
        new = utils.parametrizations.weight_norm(lib.nn.Linear(4, 3))
        new.load_state_dict(utils.weight_norm(lib.nn.Linear(4, 3)).state_dict())
        return new.weight, dict(utils.spectral_norm(lib.nn.Linear(4, 3)).state_dict()._metadata)

    compare(run)


def test_parametrizations_chain_cache_assign_and_come_off():
    def run(lib):
        nn, parametrize, calls = lib.nn, lib.nn.utils.parametrize, []

        class Scale(nn.Module):
            def forward(self, x):
                calls.append(1)
                return x * 3

            def right_inverse(self, x):
                return x / 3

        layer = nn.BatchNorm1d(3)
        weight, log = layer.weight, []
        for name, step in (("weight", Scale()), ("weight", Scale()), ("bias", nn.Sigmoid()), ("running_var", Scale())):
            parametrize.register_parametrization(layer, name, step)
            log.append(plain([repr(layer), getattr(layer, name), layer.state_dict()]))
        layer.weight = lib.full((3,), 18.0)
        calls.clear()
        with parametrize.cached():
            log.append(plain([layer.weight + layer.weight, len(calls), weight]))
        log.append([parametrize.is_parametrized(layer, name) for name in (None, "bias", "running_mean")])
        log.append(plain(copy.deepcopy(layer).weight))
        for name, keep in (("weight", True), ("bias", False), ("running_var", True)):
            parametrize.remove_parametrizations(layer, name, keep)
        return log, layer.weight is weight, type(layer) is nn.BatchNorm1d, layer.state_dict()

    compare(run)


@pytest.mark.parametrize(
    "source",
    [
        "init.calculate_gain('swish')",
        "init.calculate_gain('leaky_relu', 'steep')",
        "init.xavier_uniform_(ones(3))",
        "init.kaiming_normal_(ones(3, 3), mode='fan')",
        "init.eye_(ones(3))",
        "init.dirac_(ones(3, 3, 3), 2)",
        "init.orthogonal_(ones(3))",
        "init.trunc_normal_(ones(3), a=1, b=-1)",
        "utils.get_total_norm([ones(2) / 0], error_if_nonfinite=True)",
        "utils.vector_to_parameters(ones(3), Linear(2, 2).parameters())",
        "utils.rnn.pack_padded_sequence(ones(3, 2), [1, 2])",
        "utils.rnn.pack_padded_sequence(ones(3, 2), [1, 0])",
        "utils.rnn.pack_padded_sequence(ones(3, 2), [2])",
        "utils.rnn.pad_packed_sequence(utils.rnn.pack_sequence([ones(3)]), total_length=2)",
        "utils.rnn.pad_sequence([])",
        "utils.rnn.pad_sequence([ones(2, 3), ones(2, 4)])",
        "utils.rnn.pad_sequence([ones(2)], padding_side='top')",
        "utils.weight_norm(utils.weight_norm(Linear(2, 2)))",
        "utils.remove_weight_norm(Linear(2, 2))",
        "utils.spectral_norm(Linear(2, 2), n_power_iterations=0)",
        "utils.parametrizations.spectral_norm(Linear(2, 2), dim=2)",
        "utils.parametrize.register_parametrization(Linear(2, 2), 'width', Tanh())",
        "utils.parametrize.register_parametrization(Linear(2, 2), 'weight', Flatten(0))",
        "utils.parametrize.remove_parametrizations(utils.parametrizations.weight_norm(Linear(2, 2)), 'weight', False)",
        "setattr(utils.parametrize.register_parametrization(Linear(2, 2), 'bias', Tanh()), 'bias', ones(2))",
    ],
)
def test_bad_input_raises_pytorchs_type(source):
    def run(lib):
        eval(source, {**vars(lib.nn), "ones": lib.ones})

    with pytest.raises(Exception) as theirs:
        seeded_run(run, torch)
    with pytest.raises(theirs.type):
        seeded_run(run, rushlight)
