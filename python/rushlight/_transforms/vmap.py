"""Mapping a function over a dimension of its arguments."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight._transforms.batching.dispatch import handle
from rushlight._transforms.batching.level import Level
from rushlight._transforms.batching.loop import rng_restorer
from rushlight._transforms.trees import for_each_leaf
from rushlight.utils._pytree import TreeSpec, tree_flatten, tree_leaves


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """Vectorises `func`: the result maps it over a batch dimension, with one call of each operation for the batch.

    `in_dims` gives the batch dimension of each positional argument, or `None` for an argument that all samples share.
    `out_dims` says where the batch dimension goes in the results. Each is one value, or a pytree of values.
    `randomness` makes a random operation an `"error"`, `"different"` for each sample, or the `"same"` for all.
    `chunk_size` limits the number of samples that are computed at once.
    """
    if randomness not in ("error", "different", "same"):
        raise RuntimeError(f"vmap: randomness must be 'error', 'different' or 'same', not {randomness!r}")
    if chunk_size is not None and not (isinstance(chunk_size, int) and chunk_size > 0):
        raise ValueError(f"vmap: chunk_size must be None or a positive int, not {chunk_size!r}")
    if not all(dim is None or isinstance(dim, int) for dim in tree_leaves(out_dims)):
        raise ValueError(f"vmap: out_dims must be an int, None or a pytree of those, not {out_dims!r}")

    @functools.wraps(func, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, spec = tree_flatten(args)
        batches = _batches(leaves, spec, in_dims)

        def run(parts: dict[int, Tensor]) -> tuple[list[Any], list[int | None], TreeSpec]:
            level = Level(next(iter(parts.values())).shape[0], randomness, handle)
            try:
                given = [level.stand_in(parts[place]) if place in parts else own for place, own in enumerate(leaves)]
                with level.active():
                    result = func(*spec.unflatten(given), **kwargs)
                return _results(level, result, out_dims)
            except RuntimeError as error:
                if "meta" in str(error) and not any(part.is_meta for part in parts.values()):
                    error.add_note("Under vmap, a batched tensor has no values of its own, and cannot be a number.")
                raise
            finally:
                level.has_ended = True
                level.close()

        if chunk_size is None:
            results, _, result_spec = run(batches)
            return result_spec.unflatten(results)
        return _in_chunks(run, batches, chunk_size, randomness == "same")

    return mapped


def _batches(leaves: Sequence[Any], spec: TreeSpec, in_dims: Any) -> dict[int, Tensor]:
    """The mapped leaves by their places, each with its batch dimension first."""
    if not isinstance(in_dims, int | tuple):
        raise ValueError(f"vmap: in_dims must be an int or a tuple with an entry for each argument, not {in_dims!r}")
    if (dims := for_each_leaf(in_dims, spec)) is None:
        raise ValueError(f"vmap: in_dims {in_dims} does not match the arguments, whose structure is {spec}")
    batches = {}
    for place, (leaf, dim) in enumerate(zip(leaves, dims, strict=True)):
        if dim is None:
            continue
        if not isinstance(dim, int):
            raise ValueError(f"vmap: each of in_dims must be an int or None, not {dim!r}")
        if not isinstance(leaf, Tensor):
            raise ValueError(
                f"vmap: only a tensor can be mapped over, not {type(leaf).__name__}: set its entry of in_dims to None"
            )
        if not -leaf.ndim <= dim < leaf.ndim:
            raise ValueError(f"vmap: in_dims has {dim}, which is out of range for a tensor of shape {list(leaf.shape)}")
        if leaf.layout != _C.strided:
            raise ValueError("vmap: a sparse tensor cannot be mapped over")
        batches[place] = leaf.movedim(dim, 0) if dim else leaf
    sizes = [batch.shape[0] for batch in batches.values()]
    if not sizes:
        raise ValueError("vmap: at least one positional argument must be a tensor that is mapped over")
    if any(size != sizes[0] for size in sizes[1:]):
        raise ValueError(f"vmap: the mapped dimensions must have the same size, not {sizes}")
    return batches


def _results(level: Level, result: Any, out_dims: Any) -> tuple[list[Any], list[int | None], TreeSpec]:
    leaves, spec = tree_flatten(result)
    if isinstance(result, Tensor) and isinstance(out_dims, tuple) and len(out_dims) == 1:
        out_dims = out_dims[0]
    if (dims := for_each_leaf(out_dims, spec)) is None:
        raise ValueError(f"vmap: out_dims {out_dims} does not match the result, whose structure is {spec}")
    for place, (leaf, dim) in enumerate(zip(leaves, dims, strict=True)):
        if dim is None:
            if level.has(leaf):
                raise ValueError("vmap: out_dims is None for a result that differs among the samples")
        elif not isinstance(leaf, Tensor):
            raise ValueError(
                f"vmap: the function must return tensors, not {type(leaf).__name__}, unless out_dims is None"
            )
        else:
            leaves[place] = level.physical(leaf).movedim(0, dim) if dim else level.physical(leaf)
    return leaves, dims, spec


def _in_chunks(run: Callable[..., Any], batches: dict[int, Tensor], size: int, rewinds: bool) -> Any:
    rewind = rng_restorer() if rewinds else None
    chunks = []
    for parts in zip(*(batch.split(size) for batch in batches.values()), strict=True):
        if rewind is not None:
            rewind()
        results, dims, spec = run(dict(zip(batches, parts, strict=True)))
        chunks.append(results)
    columns = zip(zip(*chunks, strict=True), dims, strict=True)
    return spec.unflatten([column[0] if dim is None else _C.cat(column, dim) for column, dim in columns])
