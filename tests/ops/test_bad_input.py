"""Every native operation, called with seeded random arguments: it answers or raises, and a refusal changes nothing."""

import math
import random

import pytest

import rushlight as rl
from rushlight import _C, memory

pytestmark = pytest.mark.any_device

DTYPES = [rl.float32] * 6 + [rl.int64] * 3 + [rl.float64, rl.bfloat16, rl.float16, rl.bool, rl.uint8, rl.int8, rl.int32]
EXTREMES = [2**31, 2**62, 2**63 - 1, -(2**63), -(2**31) - 1, 64, 65]
WORDS = """mean sum none add multiply amax prod floor trunc tanh same valid lstm gru relu reduced complete r
    ?""".split()
ERRORS = (RuntimeError, IndexError, ValueError, TypeError, OverflowError)
CALLS = 150
LATE = "in an earlier operation"


class Arguments:
    """Values that often fit each other, so that calls get past the first checks."""

    def __init__(self, rng):
        self.rng, self.tensors = rng, []
        self.dtype, self.size, self.rank = (
            rng.choice(DTYPES),
            rng.choice([1, 2, 2, 3]),
            rng.choice([0, 1, 2, 2, 3, 3, 4, 5]),
        )

    def integer(self):
        return self.rng.choice(
            EXTREMES if self.rng.random() < 0.1 else [-3, -2, -1, -1, 0, 0, 1, 1, 1, 2, self.size, 5]
        )

    def number(self):
        return self.rng.choice([self.integer(), True, 0.5, 0.1, -2.5, math.nan, math.inf, 1e300])

    def tensor(self, name=""):
        rng = self.rng
        if self.tensors and rng.random() < 0.08:
            return rng.choice(self.tensors)
        rank = self.rank if rng.random() < 0.7 else rng.randrange(4)
        rank = 1 if name in ("bias", "running_mean", "running_var") else rank
        shape = [self.size if rng.random() < 0.85 else rng.choice([0, 1, 4]) for _ in range(rank)]
        usual = {"index": rl.int64, "indices": rl.int64, "target": rl.int64, "mask": rl.bool, "condition": rl.bool}
        dtype = usual.get(name, self.dtype) if rng.random() < 0.9 else rng.choice(DTYPES)
        tensor = (rl.rand(shape) * rng.choice([self.size, self.size, -9])).to(dtype)
        layout = rng.random()
        if rank and layout < 0.25:
            tensor = rl.stack([tensor, tensor], -1)[..., 1].transpose(0, -1).detach()
        elif layout < 0.3:
            tensor = tensor.new_ones(()).expand(shape).detach()
        elif layout < 0.34:
            is_matrix = tensor.ndim == 2 and layout < 0.32
            tensor = tensor.to_sparse(layout=rng.choice([rl.sparse_csr, rl.sparse_csc]) if is_matrix else None)
        if dtype.is_floating_point and rng.random() < 0.6:
            tensor = tensor.requires_grad_() if rng.random() < 0.5 else tensor.requires_grad_().clone()
        self.tensors.append(tensor)
        return tensor

    def index(self):
        bound = lambda: self.rng.choice([None, self.integer()])  # noqa: E731
        makers = [
            self.integer,
            lambda: slice(bound(), bound(), bound()),
            lambda: self.tensor(self.rng.choice(["index", "mask"])),
        ]
        return self.rng.choice([*makers, lambda: self.rng.choice([None, ..., True, False, [0, 1], []])])()

    def draw(self, name, kind):
        rng = self.rng
        several = lambda make: [make() for _ in range(rng.choice([0, 1, 1, 1, 2, 2, 3, self.rank]))]  # noqa: E731
        return {
            "Bool": lambda: rng.random() < 0.5,
            "Int": self.integer,
            "Float": self.number,
            "Scalar": self.number,
            "Text": lambda: rng.choice(WORDS),
            "Ints": lambda: several(self.integer),
            "Sizes": lambda: several(self.integer),
            "Tensor": lambda: self.tensor(name),
            "TensorOrNumber": lambda: self.tensor(name) if rng.random() < 0.7 else self.number(),
            "Tensors": lambda: several(self.tensor),
            "DType": lambda: rng.choice(DTYPES),
            "Device": lambda: rng.choice([rl.get_default_device()] * 9 + ["cpu", "cuda"]),
            "MemoryFormat": lambda: rng.choice([rl.contiguous_format, rl.preserve_format, rl.channels_last]),
            "Generator": lambda: rl.Generator(rl.get_default_device()),
            "Indices": lambda: tuple(several(self.index)),
        }[kind]()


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
