"""Seeded random arguments for any native operation, and the errors that it may answer them with."""

import math

import rushlight as rl

DTYPES = [rl.float32] * 6 + [rl.int64] * 3 + [rl.float64, rl.bfloat16, rl.float16, rl.bool, rl.uint8, rl.int8, rl.int32]
EXTREMES = [2**31, 2**62, 2**63 - 1, -(2**63), -(2**31) - 1, 64, 65]
WORDS = """mean sum none add multiply amax prod floor trunc tanh same valid lstm gru relu reduced complete r
    ?""".split()
ERRORS = (RuntimeError, IndexError, ValueError, TypeError, OverflowError)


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
