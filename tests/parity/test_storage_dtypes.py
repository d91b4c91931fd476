"""The unsigned integers above 8 bits and the 8-bit floats, against PyTorch's."""

import io
import math
import warnings

import numpy as np
import pytest

import rushlight as rl

torch = pytest.importorskip("torch")

UNSIGNED = ["uint16", "uint32", "uint64"]
FLOAT8 = ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"]
USUAL = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
ALL = USUAL + UNSIGNED + FLOAT8
each_dtype = pytest.mark.parametrize("name", UNSIGNED + FLOAT8)

PROGRAMS = """
x + 1.5; x * x; x * 2; x / x; x.abs(); x == x; x != x.flip(0); x == 1; x == 1.01; x & x.roll(1); x | x; x ^ x.roll(1)
x.sum(); x.sum(dtype=lib.float32); x.prod(); x.cumsum(0); x.sort()[0]; x.argsort(); x.unique(); x.any(); x.all()
x.isnan(); x.isinf(); x.isfinite(); x.sqrt(); x.round(); x.floor(); x.signbit(); x.nan_to_num()
lib.tensor(lib.equal(x, x)); lib.tensor(lib.allclose(x, x)); x.flip(0); x.roll(1); x.repeat(2); x.repeat_interleave(2)
x[i]; x[m]; x.index_select(0, i); x.gather(0, i); x.scatter(0, i, x); x.scatter(0, i, 1); x.scatter_add(0, i, x)
x.index_put((i,), x[:2]); x.index_put((i,), x[:2], True); x.masked_select(m); lib.where(m, x, x); lib.where(m, x, 1)
lib.cat([x, x]); lib.cat([x, x.float()]); lib.stack([x, x]); x.diag(); x[:2].view(1, 2) @ x[:2].view(2, 1)
lib.nn.functional.pad(x, (1, 1)); lib.nn.functional.embedding(i, x.view(2, 2)); lib.zeros_like(x); lib.ones_like(x)
lib.full((2,), 3, dtype=x.dtype); lib.full((2,), -1, dtype=x.dtype); lib.eye(2, dtype=x.dtype)
lib.randint(50000, (5,), dtype=x.dtype); x * x.float(); x == x.float(); x.float() * x[0]; x.long() + x[0]
x.float().copy_(x); x.float().add_(x); x.clone().copy_(x[0]); x.clone().zero_()
"""


def same(ours, theirs):
    """Whether the dtypes and values agree, with any NaN counting as any other."""
    return str(ours.dtype) == str(theirs.dtype) and repr(ours.tolist()) == repr(theirs.tolist())


def outcome(function, *arguments, **options):
    try:
        return function(*arguments, **options)
    except (RuntimeError, TypeError):
        return None


def from_bytes(lib, raw, name):
    return lib.frombuffer(bytearray(raw), dtype=getattr(lib, name))


@each_dtype
def test_what_pytorch_computes_is_computed_alike(name):
    def run(lib, program):
        dtype = getattr(lib, name)
        x = lib.tensor([1, 4, 2, 64 if name in FLOAT8 else lib.iinfo(dtype).max - 1], dtype=dtype)
        lib.manual_seed(0)
        return eval(program, {"lib": lib, "x": x, "i": lib.tensor([1, 0]), "m": lib.tensor([True, False, False, True])})

    wrong = []
    for program in PROGRAMS.strip().replace("\n", "; ").split("; "):
        if (theirs := outcome(run, torch, program)) is not None:
            ours = outcome(run, rl, program)
            wrong += [(program, ours, theirs)] * (ours is None or not same(ours, theirs))
    assert not wrong


@pytest.mark.parametrize("name", FLOAT8)
def test_rounding_and_overflow_give_the_same_bits(name):
    # Every bfloat16 holds every tie, and its neighbours lie on both sides.
    bits = (np.arange(2**16, dtype=np.uint32)[:, None] << 16) + np.array([0, 1, 2**32 - 1], np.uint32)
    ours, theirs = (from_bytes(lib, bits, "float32").to(getattr(lib, name)).view(lib.uint8) for lib in (rl, torch))
    np.testing.assert_array_equal(ours, theirs)
    for lib_data in ([1e9, -1e9, math.inf, math.nan, 1.125 + 1e-12, 0], [3, 2**40, True]):
        assert same(*(lib.tensor(lib_data, dtype=getattr(lib, name)) for lib in (rl, torch)))


@pytest.mark.parametrize("source", ALL)
def test_conversions_between_all_dtypes(source):
    size = getattr(rl, source).itemsize
    raw = bytes(range(256)) if size == 1 else np.random.default_rng(0).bytes(2048 * size)
    raw = b"\0\1" if source == "bool" else raw
    for target in ALL if source not in USUAL else UNSIGNED + FLOAT8:
        ours, theirs = from_bytes(rl, raw, source), from_bytes(torch, raw, source)
        if theirs.is_floating_point() and "int" in target:  # other values convert as the processor pleases
            limits = torch.iinfo(getattr(torch, target))
            fits = ((theirs.double() >= limits.min) & (theirs.double() < limits.max)).tolist()
            ours, theirs = ours[rl.tensor(fits)], theirs[torch.tensor(fits)]
        assert same(ours.to(getattr(rl, target)), theirs.to(getattr(torch, target))), target


@pytest.mark.parametrize("name", ALL)
def test_promotion_and_limits(name):
    def facts(lib):
        dtype = getattr(lib, name)
        others = [getattr(lib, other) for other in ALL]
        vector = lib.ones(1, dtype=dtype)
        limits = outcome(lib.finfo if dtype.is_floating_point else lib.iinfo, dtype)
        return [
            *(dtype.is_signed, dtype.itemsize, vector.type(), limits, limits and (limits.min, limits.max, limits.bits)),
            *(outcome(lib.promote_types, dtype, other) for other in others),
            *(outcome(lib.result_type, vector, lib.ones((), dtype=other)) for other in others),
            *(outcome(lib.result_type, vector, number) for number in (True, 1, 1.5)),
            *(lib.can_cast(dtype, other) for other in others),
        ]

    assert list(map(str, facts(rl))) == list(map(str, facts(torch)))


@each_dtype
def test_the_numbers_that_fill_and_how_they_print(name):
    for number in (3, 300, 70000, -70000, 2**63, 2**64 - 1, 1.5, -1.5, 1e19, math.inf, math.nan):
        ours, theirs = (outcome(lib.full, (2,), number, dtype=getattr(lib, name)) for lib in (rl, torch))
        assert repr(ours) == repr(theirs), number


@each_dtype
@pytest.mark.parametrize(("writer", "reader"), [(rl, torch), (torch, rl)], ids=["to-pytorch", "from-pytorch"])
def test_exchange(name, writer, reader):
    x = from_bytes(writer, range(96), name).view(2, -1)
    assert same(reader.from_dlpack(x.t()), x.t())
    for zipped in (True, False):
        writer.save([x.t(), x[1], x.dtype], file := io.BytesIO(), _use_new_zipfile_serialization=zipped)
        if reader is torch and not zipped:  # it cannot read such files of its own either
            continue
        columns, row, dtype = reader.load(io.BytesIO(file.getvalue()))
        assert same(columns, x.t()) and same(row, x[1]) and dtype == row.dtype
        assert row.data_ptr() == columns[0, 1].data_ptr()


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize(("writer", "reader"), [(rl, torch), (torch, rl)], ids=["to-pytorch", "from-pytorch"])
def test_storages_themselves_are_exchanged(writer, reader, zipped):
    x, raw = writer.tensor([1.0, 2, 3]), writer.tensor([7, 8], dtype=writer.uint8)
    with warnings.catch_warnings(action="ignore"):  # PyTorch calls typed storages deprecated
        saved = [x[1:], x.storage(), raw.untyped_storage()]
        writer.save(saved, file := io.BytesIO(), _use_new_zipfile_serialization=zipped)
        tail, typed, untyped = reader.load(io.BytesIO(file.getvalue()))
        assert reader.is_storage(typed) and (typed.dtype, typed.tolist()) == (reader.float32, [1, 2, 3])
        assert reader.is_storage(untyped) and untyped.tolist() == [7, 8]
        assert tail.data_ptr() == typed.data_ptr() + 4
