"""Seeded random programs, run on both libraries: chains of views with writes, subscripts, and type promotion."""

import itertools
import operator
import random

import numpy as np
import pytest

import rushlight as rl
from arrays import assert_strictly_close

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]


def values(seed, shape):
    return np.random.default_rng(seed).uniform(-1, 1, shape)


def draw_view(rng, x):
    if x.dim() == 0:
        return x.unsqueeze(0)
    dim, other = rng.randrange(x.dim()), rng.randrange(x.dim())
    size = x.shape[dim]
    start = rng.randrange(size)
    return rng.choice(
        [
            lambda: x.transpose(dim, other),
            lambda: x.permute(rng.sample(range(x.dim()), x.dim())),
            lambda: x.select(dim, start - size),
            lambda: x.narrow(dim, start, rng.randint(1, size - start)),
            lambda: x[(slice(None),) * dim + (slice(start, None, rng.randint(1, 3)),)],
            lambda: x.unsqueeze(dim),
            lambda: x.squeeze(),
            lambda: x.diagonal(0, dim, other) if dim != other else x[...],
            lambda: x.unfold(dim, start + 1, start + 1),
            lambda: x.flatten(min(dim, other), max(dim, other)),
            lambda: x.reshape(-1, size),
        ]
    )()


def draw_write(rng, lib, target, source):
    rng.choice(
        [
            lambda: target.add_(source, alpha=2),
            lambda: target.mul_(source),
            lambda: target.copy_(source),
            lambda: target.mul_(0.5),
            lambda: target.fill_(0.25),
            lambda: target.sin_(),
            lambda: target.clamp_(-0.3, 0.4),
            lambda: target.masked_fill_(source > 0, 0.1),
            lambda: target.__setitem__(source > 0, source[source > 0] * 3),
        ]
    )()


def run_program(lib, seed):
    rng = random.Random(seed)
    shape = [rng.randint(1, 4) for _ in range(rng.randint(1, 4))]
    leaves = [lib.tensor(values(seed, shape), requires_grad=True)]
    base = leaves[0].clone() if rng.random() < 0.7 else leaves[0].detach().clone()
    tensors = [base]
    for step in range(8):
        target = rng.choice(tensors)
        if rng.random() < 0.55:
            tensors.append(draw_view(rng, target))
        else:
            leaves.append(lib.tensor(values((seed, step), tuple(target.shape)), requires_grad=True))
            draw_write(rng, lib, target, leaves[-1])
    terms = [(x * lib.tensor(values((seed, 99, n), tuple(x.shape)))).sum() for n, x in enumerate(tensors)]
    total = sum(terms, leaves[0].sum())
    total.backward()
    grads = [lib.zeros_like(leaf) if leaf.grad is None else leaf.grad for leaf in leaves]
    strides = [[stride for stride, size in zip(x.stride(), x.shape, strict=True) if size > 1] for x in tensors]
    return [x.detach().numpy() for x in tensors + grads], strides


def test_chains_of_views_and_writes_give_pytorchs_values_strides_and_gradients():
    compared = 0
    for seed in range(1500):
        ours, our_strides = run_program(rl, seed)
        try:
            theirs, their_strides = run_program(torch, seed)
        except RuntimeError:  # PyTorch takes some views for leaves once their base has gained a history
            continue
        compared += 1
        assert our_strides == their_strides, seed
        for found, expected in zip(ours, theirs, strict=True):
            assert_strictly_close(found, expected, rtol=1e-9, atol=1e-12, err_msg=f"seed {seed}")
    assert compared > 1400


def draw_subscript(rng, lib, shape):
    entries, dim = [], 0
    while dim < len(shape) and rng.random() < 0.85:
        size, data = shape[dim], np.random.default_rng(rng.randrange(1000))
        bound = lambda size=size: rng.choice([None, rng.randint(-size - 2, size + 2)])  # noqa: E731
        positions = data.integers(
            -size, size + (rng.random() < 0.05 or not size), rng.choice([(), (2,), (1,), (3, 1), (0,)])
        )
        covered = shape[dim : dim + rng.randint(1, 2)]
        entry, used = rng.choice(
            [
                (rng.randint(-size, size), 1),
                (slice(bound(), bound(), rng.choice([None, 1, 2])), 1),
                (slice(None), 1),
                (None, 0),
                (rng.random() < 0.8, 0),
                (Ellipsis, len(shape) - dim - 1) if not any(entry is Ellipsis for entry in entries) else (None, 0),
                (lib.tensor(positions), 1),
                (positions.tolist(), 1),
                (lib.tensor(data.random(covered) < 0.4), len(covered)),
            ]
        )
        entries.append(entry)
        dim += used
    return tuple(entries)


def run_subscript(lib, seed):
    rng = random.Random(seed)
    shape = [rng.randint(0 if rng.random() < 0.1 else 1, 4) for _ in range(rng.randint(0, 4))]
    x = lib.tensor(values(seed, shape[::-1]), requires_grad=True)
    source = x.permute(list(range(x.dim()))[::-1])
    subscript = draw_subscript(rng, lib, shape)
    try:
        picked = source[subscript]
    except IndexError:
        return None
    # Each place gets a value that depends on it alone, so the order of repeated writes cannot matter.
    written, filled = source.clone(), source.clone()
    written[subscript] = picked.detach() * 2
    filled[subscript] = 5
    ((picked**2).sum() + (written * source).sum() + (filled**2).sum()).backward()
    return [tensor.detach().numpy() for tensor in (picked, written, filled, x.grad)]


def test_mixed_subscripts_read_write_and_differentiate_as_in_pytorch():
    compared = 0
    for seed in range(3000):
        ours, theirs = run_subscript(rl, seed), run_subscript(torch, seed)
        if ours is None and theirs is not None:
            assert theirs[0].size == 0, seed  # PyTorch does not check indices when the result is empty
            continue
        assert (ours is None) == (theirs is None), seed
        for found, expected in zip(ours or [], theirs or [], strict=True):
            assert_strictly_close(found, expected, rtol=1e-12, err_msg=f"seed {seed}")
        compared += ours is not None
    assert compared > 2000


def outcome(lib, function, left, right):
    def operand(description):
        if not isinstance(description, tuple):
            return description
        dtype, rank = description
        return lib.tensor([[3, 1], [2, 1]] if rank else 2).to(getattr(lib, dtype))

    try:
        result = function(operand(left), operand(right))
    except RuntimeError:
        return None
    return str(result.dtype), pytest.approx(result.double().flatten().tolist(), rel=1e-2)


@pytest.mark.parametrize("name", "add sub mul truediv floordiv mod pow lt eq and_ iadd imul itruediv".split())
def test_type_promotion_is_pytorchs(name):
    function, tensors = getattr(operator, name), list(itertools.product(DTYPES, (0, 2)))
    numbers = [True, 3, 1.5]
    for left, right in [*itertools.product(tensors, tensors + numbers), *itertools.product(numbers, tensors)]:
        ours, theirs = outcome(rl, function, left, right), outcome(torch, function, left, right)
        assert (ours and (ours[0], ours[1].expected)) == theirs or (theirs is None and name == "pow"), (left, right)


def test_overlapping_writes_read_the_old_values():
    for seed in range(200):
        rng = random.Random(seed)
        array = values(seed, (6, 6))
        tensor = rl.tensor(array)
        to, source = (
            (slice(row, row + 3), slice(column, column + 3))
            for row, column in (rng.choices(range(4), k=2) for _ in "ab")
        )
        array[to] = array[to] * array[source].T
        tensor[to] *= tensor[source].t()
        np.testing.assert_array_equal(tensor.numpy(), array)
    with pytest.raises(RuntimeError, match="share one memory location"):
        rl.ones(1).expand(3).add_(1)
