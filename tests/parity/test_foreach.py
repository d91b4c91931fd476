"""Every `_foreach_` operation in each of its overloads, with its gradients."""

import numpy as np
import pytest

import rushlight as rl
from arrays import assert_strictly_close

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

# What follows the first list. `b` and `c` are lists of tensors too.
OPERANDS = ["b", "0.5", "[0.25, 2]", "other=b", "scalar=0.5", "scalars=[0.25, 2]"]
TERMS = [
    "b, c",
    "b, c, 2",
    "b, c, value=2",
    "b, c, [2, 3]",
    "b, c, T.tensor([2.0, 3.0])",
    "b, tensor2=c, scalars=[2, 3]",
]
OVERLOADS = {
    **dict.fromkeys(["clamp_min", "clamp_max", "maximum", "minimum"], OPERANDS),
    **dict.fromkeys(["mul", "div"], (*OPERANDS, "T.tensor(3.0)")),
    **dict.fromkeys(["addcmul", "addcdiv"], TERMS),
    "add": [*OPERANDS, "b, alpha=2", "T.tensor(3.0), alpha=2"],
    "sub": [*OPERANDS, "b, alpha=2"],
    "copy": ["b", "src=b, non_blocking=True"],
    "lerp": ["b, c", "b, 0.25", "b, [0.25, 0.75]", "b, weight=0.25", "b, weights=c"],
    "mm": ["b"],
    "norm": ["", "1", "float('inf')", "dtype=T.float64", "ord=3, dtype=T.float64"],
    "powsum": ["", "3"],
    "pow": ["b", "2", "[2, 0.5]", "exponent=2"],
}
CALLS = [
    f"T.{name}(a, {rest})"
    for name in dir(torch)
    if name.startswith("_foreach_")
    for rest in OVERLOADS.get(name.removeprefix("_foreach_").removesuffix("_"), [""])
] + ["T._foreach_pow(2, a)"]
# PyTorch lacks the derivatives of these.
WITHOUT_GRADIENT = ("copy_", "powsum", "_mm", "maximum_", "minimum_", "T.tensor([")


def outcome(library, call):
    random, tracked = np.random.default_rng(0), not any(name in call for name in WITHOUT_GRADIENT)
    leaves = [library.tensor(random.uniform(0.1, 0.9, (n, n)).astype("f"), requires_grad=tracked) for n in [2, 3] * 3]
    a = [leaf.clone() for leaf in leaves[:2]]
    results = eval(call, {"T": library, "a": a, "b": leaves[2:4], "c": leaves[4:]})
    if tracked:
        sum(result.sum() for result in results).backward()
    grads = [library.zeros_like(leaf) if leaf.grad is None else leaf.grad for leaf in leaves]
    return type(results), [tensor.detach().numpy() for tensor in (*results, *a, *grads)]


@pytest.mark.parametrize("call", CALLS)
def test_list_operations(call):
    (our_kind, ours), (their_kind, theirs) = outcome(rl, call), outcome(torch, call)
    assert our_kind is their_kind
    for actual, expected in zip(ours, theirs, strict=True):
        assert_strictly_close(actual, expected, rtol=1e-5, atol=1e-6)
