"""Every operator on PyTorch's own samples: its values and gradients, its other forms, and its errors."""

import functools
import itertools

import numpy as np
import pytest

import rushlight as rl

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
pytest.importorskip("expecttest", reason="PyTorch's operator samples need expecttest")

from tests.parity import conformance  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")

CORE = conformance.select()
ALL = conformance.select(tier="all")
DTYPES = [torch.float32, torch.int64, torch.bool, torch.float64, torch.bfloat16, torch.complex64]
SAMPLES_PER_FORM = 12
# Without --all. Most operators have fewer, but a few have over a thousand.
SAMPLES_PER_DTYPE = 64


def each(operators):
    return pytest.mark.parametrize("op", operators, ids=lambda op: op.full_name)


def plain(library, op):
    return conformance.resolve(library, op.name, conformance.is_method(op))


@pytest.mark.any_device
@each(ALL)
def test_values_and_gradients(op, device, exhaustive):
    verdict, _, _, fault = conformance.check(op, rl, str(device), DTYPES, None if exhaustive else SAMPLES_PER_DTYPE)
    assert verdict in ("ok", "no samples"), fault


@each(conformance.select(conformance.REORDERED))
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
def test_samples_in_another_order(op, dtype):
    for sample in op.sample_inputs("cpu", dtype, requires_grad=dtype != torch.bfloat16):
        actual, expected = (
            outcome(library, functools.partial(conformance.REORDERED[op.name], library), sample)
            for library in (rl, torch)
        )
        conformance.compare(actual, expected, lambda label: True, lambda: None)


@each(ALL)
def test_meta_gives_the_layouts_of_the_cpu(op):
    verdict, _, _, fault = conformance.check_meta(op, rl, [torch.float32, torch.int64], SAMPLES_PER_FORM)
    assert verdict in ("ok", "no samples"), fault


@each(ALL)
def test_a_subclass_is_asked_once_and_keeps_its_class(op):
    verdict, _, _, fault = conformance.check_subclass(op, rl, [torch.float32, torch.int64], most=4)
    assert verdict in ("ok", "no samples"), fault


def as_method(library, op):
    return lambda input, *args, **kwargs: getattr(input, op.name)(*args, **kwargs)


def in_place(library, op):
    def call(input, *args, **kwargs):
        target = input.clone()
        if op.name.startswith("nn.functional."):
            result = plain(library, op)(target, *args, **{**kwargs, "inplace": True})
        else:
            result = getattr(target, op.name + "_")(*args, **kwargs)
        assert result is target
        return target

    return call


def with_out(library, op):
    def call(*args, **kwargs):
        state = library.get_rng_state()
        results = conformance.flatten(plain(library, op)(*args, **kwargs))
        library.set_rng_state(state)
        outs = [library.empty(0, dtype=result.dtype) for result in results]
        returned = plain(library, op)(*args, **kwargs, out=outs[0] if len(outs) == 1 else tuple(outs))
        assert all(a is b for a, b in zip(conformance.flatten(returned), outs, strict=True))
        return outs

    return call


def forms_of(op):
    if op.method_variant is not None and not conformance.is_method(op) and op.name != "where":
        yield as_method
    if op.inplace_variant is not None and op.name not in conformance.ONLY_IN_PLACE:
        yield in_place
    if op.supports_out:
        yield with_out


def outcome(library, function, sample):
    library.manual_seed(0)
    return conformance.run(library, function, sample, "cpu", False)


def same(ours, theirs, by_value):
    return len(ours) == len(theirs) and all(
        a.shape == b.shape and (not by_value or np.allclose(a, b.astype(a.dtype), 1e-5, 1e-6, equal_nan=True))
        for (_, _, a), (_, _, b) in zip(ours, theirs, strict=False)
    )


@each([op for op in CORE if any(forms_of(op))])
def test_other_forms_equal_the_plain_one(op):
    by_value = not conformance.matches(op.name, conformance.UNSPECIFIED_VALUES)
    for form, dtype in itertools.product(forms_of(op), (torch.float32, torch.int64)):
        needs_grad = dtype.is_floating_point and form is not with_out
        for sample in conformance.samples_of(op, dtype, needs_grad, SAMPLES_PER_FORM):
            if form is in_place and sample.broadcasts_input:
                continue
            try:
                applies = same(
                    outcome(torch, form(torch, op), sample), outcome(torch, plain(torch, op), sample), by_value
                )
            except Exception:
                applies = False
            if applies:
                actual, expected = outcome(rl, form(rl, op), sample), outcome(rl, plain(rl, op), sample)
                assert same(actual, expected, by_value), f"{form.__name__}: {sample.summary()}"


@each([op for op in CORE if op.name not in ("zero_", *conformance.ONLY_IN_PLACE)])
def test_a_result_is_an_argument_itself_only_where_pytorchs_is(op):
    def returns_an_argument(library, sample):
        args, kwargs = conformance.carry(((sample.input, *sample.args), sample.kwargs), library, "cpu", False, [])
        results = filter(library.is_tensor, conformance.flatten(plain(library, op)(*args, **kwargs)))
        return any(result is arg for result in results for arg in conformance.flatten(args))

    for sample, *_ in itertools.islice(conformance.cases(op, [torch.float32]), 0, 2 * SAMPLES_PER_FORM, 2):
        if not sample.kwargs.get("inplace"):
            ours, theirs = returns_an_argument(rl, sample), returns_an_argument(torch, sample)
            # PyTorch hands back some empty inputs as a short cut.
            assert ours == theirs or (theirs and sample.input.numel() == 0), sample.summary()


class NoCounterpart(Exception):
    """The sample holds what rushlight cannot make: a meta tensor, or over 64 dimensions."""


def carry_with_layout(value, library, storages):
    """As `conformance.carry`, but tensors keep their strides, and share memory where they did."""
    if isinstance(value, torch.Tensor):
        dtype = carry_with_layout(value.dtype, library, storages)
        if value.is_meta or value.ndim > 64:
            raise NoCounterpart
        storage = value.untyped_storage()
        if (key := (storage.data_ptr(), dtype)) not in storages:
            whole = torch.empty(0, dtype=value.dtype).set_(storage)
            storages[key] = library.tensor(conformance.to_numpy(whole), dtype=dtype)
        view = storages[key].as_strided(tuple(value.shape), value.stride(), value.storage_offset())
        return view.detach().requires_grad_(value.requires_grad)
    if isinstance(value, dict):
        return {key: carry_with_layout(item, library, storages) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        items = [carry_with_layout(item, library, storages) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return conformance.carry(value, library, "cpu", False, [])


def contents(storages):
    # Through a copy, since PyTorch cannot resize memory that NumPy has seen.
    return [conformance.to_numpy(storage.clone()).tobytes() for storage in storages.values()]


def failure(library, op, sample):
    """The error that a sample raises, if any, and whether the call changed an argument."""
    storages, error = {}, None
    args, kwargs = carry_with_layout(((sample.input, *sample.args), sample.kwargs), library, storages)
    function = library.Tensor.normal_ if op.full_name == "normal.in_place" else plain(library, op)
    before = contents(storages)
    try:
        function(*args, **kwargs)
    except Exception as raised:
        error = raised
    return error, before != contents(storages)


# By a part of PyTorch's message: what rushlight raises instead, and why.
DIFFERENCES = {
    # A result is complete before it is written to out=, so an overlap with the input gives the right answer.
    "of the input tensor and the written-to tensor": type(None),
    # An integer argument takes any tensor with __index__, and refuses the rest as it does other types.
    "start must be an 0-dim integral Tensor": TypeError,
}


@each([op for op in CORE if op.error_inputs_func is not None])
def test_bad_input_raises_the_same_type_and_changes_nothing(op):
    faults = []
    for case in op.error_inputs("cpu"):
        try:
            expected, _ = failure(torch, op, case.sample_input)
        except NoCounterpart:
            continue
        if expected is None:
            continue
        actual, changed = failure(rl, op, case.sample_input)
        allowed = (type(expected), *(kind for part, kind in DIFFERENCES.items() if part in str(expected)))
        if not isinstance(actual, allowed):
            faults.append(f"{actual!r}, not {expected!r}"[:400])
        elif actual is not None and changed:
            faults.append(f"{actual!r} changed a tensor")
    assert not faults, "\n".join(faults)
