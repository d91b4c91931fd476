"""A small training problem that runs alike on both libraries, and comparison of nested results."""

import numpy as np
import pytest

import rushlight as rl

torch = pytest.importorskip("torch", reason="PyTorch is not installed")


def convert(value, library):
    """A copy of a nested value with its tensors in `library`."""
    if isinstance(value, rl.Tensor | torch.Tensor):
        dense = library.tensor(value.detach().to_dense().cpu().numpy().copy())
        return dense.to_sparse(value.sparse_dim()) if value.is_sparse else dense
    if isinstance(value, dict):
        return type(value)({key: convert(item, library) for key, item in value.items()})
    if type(value) in (list, tuple):
        return type(value)(convert(item, library) for item in value)
    return value


def _widest(tensor):
    library = rl if isinstance(tensor, rl.Tensor) else torch
    return library.complex128 if tensor.is_complex() else library.float64


def assert_same(ours, theirs, rtol=1e-6, atol=1e-9, path=""):
    """The same structure, keys, dtypes and shapes, and close numbers."""
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys(), path
        for key in theirs:
            assert_same(ours[key], theirs[key], rtol, atol, f"{path}[{key!r}]")
    elif type(theirs) in (list, tuple):
        assert (type(ours), len(ours)) == (type(theirs), len(theirs)), path
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_same(*pair, rtol, atol, f"{path}[{index}]")
    elif isinstance(theirs, rl.Tensor | torch.Tensor):
        assert isinstance(ours, rl.Tensor | torch.Tensor), path
        assert (str(ours.dtype), tuple(ours.shape)) == (str(theirs.dtype), tuple(theirs.shape)), path
        values = (each.detach().to_dense().to(_widest(each)).cpu().numpy() for each in (ours, theirs))
        np.testing.assert_allclose(*values, rtol=rtol, atol=atol, err_msg=path)
    elif isinstance(theirs, float):
        assert ours == pytest.approx(theirs, rel=rtol, abs=atol, nan_ok=True), path
    else:
        assert ours == theirs, path


def assert_agree(run, **tolerances):
    """`run(library)` gives the same on both."""
    assert_same(run(rl), run(torch), **tolerances)


def assert_both_raise(run):
    """`run(library)` raises the same type of exception on both."""
    with pytest.raises(Exception) as expected:
        run(torch)
    with pytest.raises(expected.type):
        run(rl)


def weights(library, dtype="float64"):
    rng = np.random.default_rng(0)
    shapes = (5, 3), (19,), ()
    return [library.tensor(np.array(rng.standard_normal(shape), dtype), requires_grad=True) for shape in shapes]


def train(library, optimizer, params, steps, sparse=False):
    """The second parameter misses some steps, so that the counts drift apart."""
    for step in steps:
        optimizer.zero_grad()
        used = [params[0], params[2]] if step % 3 == 0 else params
        rows = library.tensor(np.random.default_rng(step).integers(0, 5, 4))
        table = library.nn.functional.embedding(rows, params[0], sparse=sparse)
        sum((each * (1 + step / 7)).sin().sum() for each in [table, *used[1:]]).backward()
        optimizer.step()
