"""Finds arguments that an operation or layer accepts, by trying a few values of each parameter's kind."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import combinations, islice, product
from typing import Any, NamedTuple

import rushlight
from rushlight import _C, Tensor, nn

Example = Callable[[], Any]

# Every size is the same, so that most operands fit each other.
_SIZE = 4
_RANKS = (2, 4, 3, 5, 1)
_MOST_TRIES = 3000
# Only code that does nothing but compute may be run with made-up arguments.
_COMPUTING = tuple(f"rushlight.{own}" for own in "_ops fft linalg nn.functional nn.init sparse special".split())


class _Blank(NamedTuple):
    """A tensor, which is made anew for each try."""

    rank: int
    dtype: _C.dtype = _C.float32
    requires_grad: bool = True
    last: int = _SIZE
    is_sparse: bool = False


class _Parameter(NamedTuple):
    name: str
    # A record's kind, or an annotation.
    kind: str
    is_required: bool
    by_name: bool


def make(value: Any, device: str) -> Any:
    """The argument that a candidate stands for."""
    if isinstance(value, _Blank):
        needs_grad = value.requires_grad and (value.dtype.is_floating_point or value.dtype.is_complex)
        # A leaf could not be changed in place.
        shape = [*[_SIZE] * (value.rank - 1), value.last][: value.rank]
        dense = rushlight.ones(shape, dtype=value.dtype, device=device, requires_grad=needs_grad)
        return dense.to_sparse_csr() if value.is_sparse else dense.clone()
    return [make(own, device) for own in value] if isinstance(value, list) else value


def _candidates(parameter: _Parameter, rank: int, words: Sequence[str]) -> list[Any]:
    """The likeliest first."""
    kind, found = parameter.kind.lower(), list[Any]()
    if kind == "sparse":
        return [_Blank(2, is_sparse=True)]
    if "tensor" in kind or "operand" in kind:
        ranks = dict.fromkeys((1, rank, 2, 0) if parameter.name.endswith("_lengths") else (rank, 1, 2, 0))
        floats, integers = ([_Blank(own, dtype) for own in ranks] for dtype in (_C.float32, _C.int64))
        constants = [_Blank(own, requires_grad=False) for own in (rank, 1)]
        found += (
            [*integers, *floats] if parameter.name.endswith(("index", "indices", "lengths")) else [*floats, *integers]
        )
        # Grids and cross products end in coordinates.
        found += [_Blank(rank, _C.bool), *constants, _Blank(rank, last=2), _Blank(rank, last=3)]
        if kind.startswith(("tensors", "sequence", "list", "iterable", "tuple")):
            found = [[own, own] for own in found] + [[own] for own in integers]
    if "indices" in kind:
        found += [_Blank(1, _C.int64), 0]
    if "bool" in kind:
        found += [True, False]
    if "int" in kind or "size" in kind or "dim" in kind:
        found += [1, _SIZE, 0, 2, -1, [_SIZE], [1, 1], [1, 0], [_SIZE] * 2, [2, 2], [1] * 4, [1] * 6]
    if "float" in kind or "scalar" in kind or "number" in kind:
        found += [0.5, 2.0, 2]
    if "text" in kind or "str" in kind:
        found += words
    if "dtype" in kind:
        found += [_C.float64, _C.float8_e5m2]
    if not parameter.is_required:
        return found
    return [*found, None] if found else [_Blank(rank), _SIZE, 1, None]


def _python_parameters(function: Any) -> list[_Parameter]:
    return [
        _Parameter(
            own.name,
            inspect.formatannotation(own.annotation).strip("'").replace("collections.abc.", ""),
            own.default is own.empty,
            own.kind is own.KEYWORD_ONLY,
        )
        for own in inspect.signature(function).parameters.values()
        if own.kind is not own.VAR_KEYWORD
    ]


def _words(function: Any) -> list[str]:
    """What a string parameter may take: those that the docstring quotes, and the code's own constants."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    constants = [
        word
        for own in getattr(code, "co_consts", ())
        for word in (own if isinstance(own, tuple | frozenset) else [own])
    ]
    words = [*(function.__doc__ or "").split('"')[1::2], *constants]
    return sorted({word for word in words if isinstance(word, str) and 0 < len(word) < 20 and " " not in word})


def _call(function: Any, parameters: Sequence[_Parameter], chosen: dict[str, Any], device: str) -> Any:
    left, args = {name: make(value, device) for name, value in chosen.items()}, []
    for parameter in parameters:
        if parameter.by_name or parameter.name not in left:
            break
        args.append(left.pop(parameter.name))
    return function(*args, **left)


def _works(example: Example) -> bool:
    try:
        example()
    except Exception:
        return False
    return True


def _guesses(parameters: Sequence[_Parameter], words: Sequence[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Ranks with arguments: first the likeliest for the required parameters, then with ever more others."""
    choices = {rank: {own.name: _candidates(own, rank, words) for own in parameters} for rank in _RANKS}
    required = [own.name for own in parameters if own.is_required]
    for count in range(4):
        for changed in combinations([own.name for own in parameters] if count < 2 else required, count):
            for rank, options in choices.items():
                likeliest = {name: options[name][0] for name in required}
                for values in product(*(options[name][name in required :] for name in changed)):
                    yield rank, likeliest | dict(zip(changed, values, strict=True))


def _search(function: Any, parameters: Sequence[_Parameter], device: str = "meta") -> Iterator[Example]:
    """The first call that works, and then those that work with one option more, which may take other branches."""
    words, call = _words(function), partial(_call, function, parameters, device=device)
    guesses = islice(_guesses(parameters, words), _MOST_TRIES)
    rank, chosen = next((guess for guess in guesses if _works(partial(call, guess[1]))), (0, None))
    if chosen is None:
        return
    yield partial(call, chosen)
    for parameter in parameters:
        # Each value of a switch may take a branch of its own. Of any other option, one value will do.
        switches = ("text", "str", "dtype") if parameter.is_required else ("text", "str", "bool")
        is_switch = any(kind in parameter.kind.lower() for kind in switches)
        if is_switch or not parameter.is_required:
            changed = (partial(call, chosen | {parameter.name: own}) for own in _candidates(parameter, rank, words))
            yield from islice(filter(_works, changed), None if is_switch else 1)


def _of_layer(kind: type[nn.Module]) -> Iterator[Example]:
    signature = inspect.signature(kind).parameters.values()
    named = [own for own in signature if own.kind in (own.POSITIONAL_OR_KEYWORD, own.KEYWORD_ONLY)]
    small = {own.name: _SIZE for own in named if type(own.default) is int and own.default > _SIZE}
    required = [own.name for own in named if own.default is own.empty]
    makers = [partial(kind, **small, **dict.fromkeys(required, size)) for size in (_SIZE, 2, 1)]
    # Some layers pass their arguments on, or need one of several optional ones.
    makers += [partial(kind, _SIZE), partial(kind, _SIZE, _SIZE)]
    for make in filter(_works, makers):
        layer = make()
        if found := list(_search(layer, _python_parameters(layer.forward))):
            yield from found
            return


def _step(kind: Any) -> None:
    weight, grad = make([_Blank(2, requires_grad=False)] * 2, "meta")
    weight.requires_grad, weight.grad = True, grad
    kind([weight]).step()


def examples(value: Any, records: Sequence[_C.Operation]) -> Iterator[Example]:
    """Calls of `value` that work, with `meta` as the default device. `records` are its overloads in the table."""
    # Values are needed for a shape that depends on them.
    device = "cpu" if any(record.shape_from for record in records) else "meta"
    if isinstance(value, type):
        if issubclass(value, nn.Module) and not value.__module__.startswith(("rushlight.nn.parallel", "rushlight.jit")):
            yield from _of_layer(value)
        elif issubclass(value, rushlight.optim.Optimizer):
            yield from filter(_works, [partial(_step, value)])
    elif records and records[0].body is None:
        for record in records:
            parameters = [
                _Parameter(name, kind, not default, by_name) for name, kind, _, default, by_name in record.parameters
            ]
            yield from _search(value, parameters, device)
    elif inspect.isfunction(body := inspect.unwrap(value)) and body.__module__.startswith(_COMPUTING):
        parameters = _python_parameters(body)
        if body.__module__ == "rushlight.sparse" and records:
            parameters[0], device = parameters[0]._replace(kind="sparse"), "cpu"
        if records or any(Tensor.__name__ in own.kind for own in parameters[:1]):
            yield from _search(value, parameters, device)
