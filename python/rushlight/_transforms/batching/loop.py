"""The last resort: running an operation once for each sample."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight._ops._nested import map_tensors, tensor_leaves
from rushlight._support.tuples import NamedResult
from rushlight.utils._pytree import tree_leaves

from .level import BatchingError, Level


def loop(
    level: Level, name: str, function: Callable[[Any], Any], arguments: Any, writes: bool = False, draws: bool = False
) -> Any:
    """`function(arguments)` for each sample, with the results stacked. One that is an argument stays that argument."""
    batched = {id(tensor): tensor for tensor in tensor_leaves(arguments) if level.has(tensor)}
    rewind = rng_restorer(arguments) if draws and level.randomness == "same" else None
    results, first = [], None
    for samples in _samples(level, batched, writes):
        if rewind is not None:
            rewind()
        first = first or samples
        results.append(function(map_tensors(partial(_chosen, samples), arguments)))
    originals = {id(sample): batched[key] for key, sample in (first or {}).items() if writes}
    return _joined(level, name, results, originals)


def _chosen(samples: dict[int, Tensor], tensor: Tensor) -> Tensor:
    return samples.get(id(tensor), tensor)


def _samples(level: Level, batched: dict[int, Tensor], writes: bool) -> Iterator[dict[int, Tensor]]:
    if level.batch_size == 0:  # a made-up sample gives the result's shape
        yield {key: level.sample(tensor) for key, tensor in batched.items()}
        return
    # `unbind` makes one node for all samples, but its results cannot be written to in a graph.
    columns = {key: level.physical(own) if writes else level.physical(own).unbind() for key, own in batched.items()}
    for place in range(level.batch_size):
        yield {key: column[place] for key, column in columns.items()}


def rng_restorer(arguments: Any = ()) -> Callable[[], None]:
    """What puts the default generators, and those among the arguments, back to where they are now."""
    generators = [own for own in tree_leaves(arguments) if isinstance(own, _C.Generator)]
    generators += [_C.default_generator, *map(_C.cuda_generator, _C.cuda_started())]
    states = [generator.get_state() for generator in generators]

    def rewind() -> None:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)

    return rewind


def _joined(level: Level, name: str, results: Sequence[Any], originals: dict[int, Tensor]) -> Any:
    first = results[0]
    if isinstance(first, Tensor):
        if id(first) in originals:
            return originals[id(first)]
        if first.layout != _C.strided:
            raise BatchingError(f"{name}: under vmap, a result cannot be sparse")
        if others := [own for own in results if own.shape != first.shape]:
            raise BatchingError(
                f"{name}: under vmap the result must have the same shape for all samples, but the shapes "
                f"{list(first.shape)} and {list(others[0].shape)} differ"
            )
        stacked = _C.stack(results)
        return level.stand_in(stacked if level.batch_size else stacked[:0])
    if isinstance(first, (tuple, list)) and tensor_leaves(first) and all(len(own) == len(first) for own in results):
        items = [_joined(level, name, column, originals) for column in zip(*results, strict=True)]
        return type(first)(items) if type(first) is list or isinstance(first, NamedResult) else tuple(items)
    if tensor_leaves(first) or any(own != first for own in results):
        raise BatchingError(f"{name}: under vmap the result must be a tensor, or be the same for all samples")
    return first
