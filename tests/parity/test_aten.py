"""Each overload under `ops.aten` takes the arguments of PyTorch's schema, and gives PyTorch's result."""

import random
import warnings

import numpy
import pytest

import rushlight as rl
from rushlight._library import aten

torch = pytest.importorskip("torch")

CHOICES = {
    "int": [0, 1, 1, 2, -1],
    "float": [0.25, 0.5],
    "number": [2, 0.5],
    "bool": [False, True],
    "List[int]": [[0], [1], [1, 0], [3, 3], [1, 1], [9], [1, 2], [2, 2]],
}
SHAPES = [(3, 3), (3, 3), (3,), (3, 3, 3), (3, 3, 3, 3)]
# These need a GPU or a sparse matrix, and have tests of their own.
APART = ("_pin_memory", "_sparse_addmm")


def drawn(argument, chance, shape, dtype):
    kind, name = str(argument.real_type).replace("SymInt", "int"), argument.name
    if kind.startswith("Optional["):
        kind = kind[9:-1]
    values = numpy.random.default_rng(chance.randrange(1000)).uniform(0.1, 0.9, shape)
    if name in ("index", "indices") and "Tensor" in kind:
        places = numpy.array([2, 0, 1]) if chance.random() < 0.5 else values.argsort(0)
        return [None, places] if kind.startswith("List") else places
    if kind == "Tensor":
        if name in ("mask", "condition"):
            return values > 0.5
        values = (
            values.flat[0]
            if name in ("value", "fill_value")
            else values[:, 0, 0]
            if name == "bias" and values.ndim > 2
            else values
        )
        return numpy.array(values * 4 + 1 if dtype == "int64" else values, dtype)
    if kind == "List[Tensor]":
        return [values.astype(dtype), (values * 2).astype(dtype)]
    if kind == "ScalarType" and not argument.has_default_value():
        return numpy.float64
    return chance.choice(CHOICES[kind]) if kind in CHOICES else NotImplemented


def in_library(value, library):
    if isinstance(value, list):
        return [in_library(item, library) for item in value]
    return (
        library.tensor(value)
        if isinstance(value, numpy.ndarray)
        else library.float64
        if value is numpy.float64
        else value
    )


def flat(result):
    if isinstance(result, list | tuple):
        return [part for item in result for part in flat(item)]
    return [result.detach().resolve_conj().numpy() if hasattr(result, "numpy") else numpy.array(result)]


def compare(theirs, ours):
    """The number of calls that PyTorch accepted."""
    accepted, chance = 0, random.Random(str(theirs))
    for attempt in range(80):
        shape, dtype = chance.choice(SHAPES), chance.choice(["float32", "float32", "int64"])
        args, kwargs, is_by_name = [], {}, False
        for argument in theirs._schema.arguments:
            value = drawn(argument, chance, shape, dtype)
            if value is NotImplemented or (argument.has_default_value() and attempt % 2 and chance.random() < 0.5):
                is_by_name = True
            elif argument.kwarg_only or is_by_name:
                kwargs[argument.name] = value
            else:
                args.append(value)

        def call(function, library, args=args, kwargs=kwargs):
            return flat(function(*in_library(args, library), **{k: in_library(v, library) for k, v in kwargs.items()}))

        try:
            expected = call(theirs, torch)
        except (RuntimeError, IndexError, ValueError, TypeError):
            continue
        for got, wanted in zip(call(ours, rl), expected, strict=True):
            assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), (theirs, args, kwargs)
            if torch.Tag.nondeterministic_seeded not in theirs.tags and "empty" not in str(theirs):
                numpy.testing.assert_allclose(got, wanted, 1e-4, 1e-5, err_msg=str(theirs))
        if (accepted := accepted + 1) == 6:
            break
    return accepted


def test_every_overload_is_pytorchs():
    with warnings.catch_warnings(action="ignore"):
        for name, overloads in aten.NAMES.items():
            for overload in overloads:
                pair = [getattr(getattr(library.ops.aten, name), overload) for library in (torch, rl)]
                assert str(pair[0]) == str(pair[1]) and pair[0].name() == pair[1].name()
                assert name in APART or compare(*pair), pair[0]
