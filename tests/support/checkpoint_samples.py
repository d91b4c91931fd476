"""What the checkpoint tests store, made with either library. The fixtures hold `released`, so it must not change."""

import io
from collections import Counter, OrderedDict

import rushlight

DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64".split()


def saved(value, writer=rushlight, **options):
    writer.save(value, file := io.BytesIO(), **options)
    return io.BytesIO(file.getvalue())


def every_dtype(lib):
    return {name: (lib.arange(6).view(2, 3) % 4 * 1.5).to(getattr(lib, name)) for name in DTYPES}


def released(lib):
    grid = lib.arange(24.0).view(4, 6)
    tied = lib.nn.Parameter(lib.tensor([1.0, -2.0]))
    noted = lib.ones(2)
    noted.note = "größe"
    state = OrderedDict(weight=lib.tensor([[0.5]]))
    state._metadata = OrderedDict({"": {"version": 1}})
    return {
        "dtypes": every_dtype(lib),
        "views": [grid[1:, 1::2], grid.t(), grid[2].expand(3, 6), grid[3, 5], grid[:0]],
        "tied": (tied, tied),
        "noted": noted,
        "leaf": lib.tensor(2.0, requires_grad=True),
        "sparse": lib.sparse_coo_tensor([[0, 2]], [3.0, 4.0], (3,), check_invariants=True),
        "state": state,
        "plain": [
            None,
            True,
            -(2**70),
            1.5,
            "é",
            b"\0\xff",
            bytearray(b"ab"),
            {1, 2},
            1j,
            Counter("aab"),
            {(1, 2): ()},
        ],
        "kinds": [lib.bfloat16, lib.Size([2, 3]), lib.device("cuda:1"), lib.device("cpu"), lib.strided],
    }


def describe(value):
    """Plain data that is equal for equal values of the two libraries."""
    if hasattr(value, "is_sparse"):
        dense = value.detach().to_dense()
        strides = None if value.is_sparse or not value.numel() else value.stride()
        facts = type(value).__name__, str(value.dtype), tuple(value.shape), strides, value.requires_grad
        return *facts, dense.tolist(), describe(vars(value))
    if isinstance(value, dict):
        items = [(key, describe(item)) for key, item in value.items()]
        return type(value).__name__, items, describe(getattr(value, "_metadata", None))
    if isinstance(value, list | tuple):
        return type(value).__name__, [describe(item) for item in value]
    return repr(value)


def check_released(loaded, lib):
    assert describe(loaded) == describe(released(lib))
    assert loaded["tied"][0] is loaded["tied"][1]
    stepped, turned, expanded, last, _ = loaded["views"]
    stepped.fill_(-1)
    assert (turned[1, 1].item(), expanded[2, 3].item(), last.item(), turned[0, 1].item()) == (-1, -1, -1, 6)
