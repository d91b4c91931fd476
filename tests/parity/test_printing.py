"""Tensors print character for character as PyTorch's do."""

import numpy as np
import pytest

import rushlight as rl
from tests.parity.optim_helpers import assert_agree, torch

DTYPES = ["float32"] * 3 + ["float64", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8", "bool"]


@pytest.fixture(autouse=True)
def default_options():
    yield
    for library in (rl, torch):
        library.set_printoptions(profile="default")
        library.set_default_dtype(library.float32)


def draw_values(rng, dtype):
    shape = rng.choice([0, 1, 2, 3, 5, 7, 13, 40], rng.integers(0, 5), p=[0.03, 0.2, 0.2, 0.2, 0.1, 0.1, 0.1, 0.07])
    if "float" not in dtype:
        return rng.integers(-(10 ** rng.integers(0, 7)), 10 ** rng.integers(1, 12), shape) * rng.integers(0, 2, shape)
    values = rng.uniform(1, rng.choice([2, 900, 1e5]), shape) * 10.0 ** rng.choice([-7, -4, -2, 0, 0, 0, 3, 6, 9])
    values = values * rng.choice([1, rng.choice([1, -1])], shape)
    values = np.round(values) if rng.random() < 0.3 else values
    specials = rng.choice([0.0, -0.0, np.nan, np.inf, -np.inf], shape)
    return np.where(rng.random(shape) < rng.choice([0, 0, 0.3, 1]), specials, values)


def draw_options(rng):
    choices = {
        "precision": [0, 1, 8],
        "threshold": [0, 10, 200],
        "edgeitems": [1, 2, 5],
        "linewidth": [1, 30, 57, 200],
        "profile": ["short"],
        "sci_mode": [True, False],
    }
    return {name: values[rng.integers(len(values))] for name, values in choices.items() if rng.random() < 0.2}


@pytest.mark.parametrize("seed", range(8))
def test_drawn_tensors_under_drawn_options(seed):
    rng = np.random.default_rng(seed)
    for _ in range(100):
        dtype = rng.choice(DTYPES)
        values, options, form = np.array(draw_values(rng, dtype)), draw_options(rng), rng.integers(6)
        texts = []
        for library in (rl, torch):
            library.set_printoptions(profile="default")
            library.set_printoptions(**options)
            tensor = library.tensor(values).to(getattr(library, dtype))
            if form == 0 and tensor.ndim:
                tensor = tensor.to_sparse(max(1, tensor.ndim - 1))
            elif form < 3 and "float" in dtype:
                tensor.requires_grad_()
                tensor = tensor * 1 if form == 1 else tensor
            texts.append(repr(tensor))
        assert texts[0] == texts[1], options


def test_edges_of_each_notation():
    rows = [
        [1, 1000],
        [1, 1001],
        [1.5, 1501],
        [1e8],
        [1.1e8],
        [1e-4],
        [9e-5, 0],
        [0] * 60,
        [float("nan")] * 30,
        [0, -0.5],
    ]
    for dtype in ("float32", "float64"):
        assert_agree(lambda lib, dtype=dtype: [str(lib.tensor(row, dtype=getattr(lib, dtype))) for row in rows])


def test_where_the_notes_wrap():
    def run(library):
        shapes = [(*outer, length) for outer in ((), (2,)) for length in range(40)]
        return [repr(library.ones(shape, dtype=library.float64, requires_grad=True)) for shape in shapes]

    assert_agree(run)


def test_parameters_subclasses_and_settings():
    def run(library):
        class Mine(library.Tensor):
            pass

        square = library.ones(2, 2)
        texts = [repr(library.nn.Parameter(square)), repr(library.Tensor._make_subclass(Mine, square, False))]
        library.set_default_dtype(library.float64)
        texts += [repr(square), repr(square.double()), repr(library.zeros(2, 3).long().to_sparse())]
        library.set_printoptions(edgeitems=0)
        texts += [repr(library.ones(2000)), repr(library.ones(50, 50))]
        library.set_printoptions(profile="full")
        return [*texts, repr(library.arange(1500))]

    assert_agree(run)


def test_a_bad_option_changes_nothing():
    for options in ({"precision": -1}, {"precision": 2, "profile": "tiny"}, {"precision": 2, "edgeitems": 1.5}):
        with pytest.raises(ValueError, match="set_printoptions"):
            rl.set_printoptions(**options)
    assert repr(rl.tensor([0.5])) == "tensor([0.5000])"
