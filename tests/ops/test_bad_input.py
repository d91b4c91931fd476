"""Every native operation, called with seeded random arguments: it answers or raises, and a refusal changes nothing."""

import random

import pytest

import rushlight as rl
from rushlight import _C, memory
from tests.ops.random_arguments import ERRORS, Arguments

pytestmark = pytest.mark.any_device

CALLS = 150
LATE = "in an earlier operation"


def snapshot(tensors):
    return [repr(tensor.detach().to_dense().tolist()) for tensor in tensors]


def failed_later():
    """A GPU reports a bad value at the next wait, and the operation that met it may have written something."""
    try:
        if rl.get_default_device().type == "cuda":
            rl.cuda.synchronize()
    except (RuntimeError, IndexError) as error:
        assert LATE in str(error), error
        return True
    return False


def try_once(seed, name, is_method, flags, parameters):
    rl.manual_seed(0)
    rng = random.Random(seed)
    arguments = Arguments(rng)
    receiver = [arguments.tensor()] if is_method else []
    keywords = {
        label: None if optional and rng.random() < 0.3 else arguments.draw(label, kind)
        for label, kind, optional, default, _ in parameters[is_method:]
        if not default or rng.random() < 0.4
    }
    if "OUT" in flags and rng.random() < 0.1:
        keywords["out"] = arguments.tensor()
    before = snapshot(arguments.tensors)
    try:
        result = getattr(rl.Tensor if is_method else _C, name)(*receiver, **keywords)
    except ERRORS as error:
        assert "internal error" not in str(error), (receiver, keywords)
        failed_later()
        assert snapshot(arguments.tensors) == before, (receiver, keywords)
        return
    if failed_later():
        return
    for output in result if isinstance(result, tuple) else [result]:
        if isinstance(output, rl.Tensor) and output.requires_grad and output.numel() < 10_000:
            try:
                output.backward(
                    rl.ones(output.shape, dtype=output.dtype), retain_graph=True, create_graph=rng.random() < 0.3
                )
            except rl.OutOfMemoryError:
                pass
            except RuntimeError as error:
                assert "inplace operation" in str(error) or "no derivative" in str(error), (error, receiver, keywords)
    failed_later()


NATIVE = [(row.function.__name__, row.is_method, row.flags, row.parameters) for row in _C.operations() if not row.body]
ROWS = [row for row in NATIVE if not row[0].startswith("__") or row[0].endswith("item__")]


@pytest.mark.parametrize("name", sorted({row[0] for row in ROWS}))
def test_no_argument_causes_a_panic_or_a_partial_write(name, device):
    forms = [row for row in ROWS if row[0] == name]
    memory.set_limit(memory.stats(device).live_bytes + 2**24, device)
    try:
        for call in range(CALLS):
            try_once(f"{name} {call}", *forms[call % len(forms)])
    finally:
        memory.set_limit(None, device)
