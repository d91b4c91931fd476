"""Finds where an operation is written, at every level, by running it on the meta device.

The compiler supplies the places: each record's file, the caller of each launch and of each `Call::finish`, and the
paths of the kernels in the back ends' tables.
"""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import rushlight
from rushlight import _C
from rushlight._source import _examples, _native, _python
from rushlight._source._place import Place
from rushlight._source._run import Step, run

# Nearly everything converts, allocates or makes views on its way. That is not what a reader is looking for.
_PLUMBING_FLAGS = {"VIEW", "PASSES_THROUGH", "QUERY", "FACTORY"}
_PLUMBING_PRIMITIVES = {"Copy", "Fill", "Arange"}
_PLUMBING_MODULES = ("/_source/", "/autograd/", "/_ops/_common.py", "/_ops/_define.py", "/nn/modules/module.py")
# Derivatives are mostly made of these, and only their other kernels are listed.
_SMALL_PRIMITIVES = {"Unary", "Binary", "Compare", "Where", "Reduce", *_PLUMBING_PRIMITIVES}


class Line(NamedTuple):
    """One line of the listing: what a place is, and to which operation or primitive it belongs."""

    role: str
    subject: str
    place: Place


def lines_for(name: str) -> list[Line]:
    """Raises `LookupError` for a name that is not a function or class of rushlight."""
    value = _python.resolve(name)
    records = [record for record in _C.operations() if record.function is value]
    with warnings.catch_warnings(action="ignore"), rushlight.device("meta"), rushlight.enable_grad():
        runs = [run(example) for example in _examples.examples(value, records)]
    forward = [step for steps, _ in runs for step in steps if _is_reached(step)]
    lines = list(_definitions(value, records))
    # Where reshaping is all that it does, that is the answer.
    for step in [step for step in forward if not _is_plumbing(step, value)] or forward:
        lines += _callers("python", step)
        lines += _forward_lines(step)
    for step in (step for _, steps in runs for step in steps):
        lines += _callers("derivative", step)
        if step.operation is None:
            lines += (line for event in step.events if _is_fused(event) for line in _kernels(event))
    return list(dict.fromkeys(lines))


def _definitions(value: object, records: list[_C.Operation]) -> Iterator[Line]:
    """What can be shown without running anything."""
    methods = [getattr(value, name, None) for name in ("forward", "step")] if isinstance(value, type) else []
    if place := _python.place_of(value):
        yield from (Line("python", own.symbol, own) for own in (place, *map(_python.place_of, methods)) if own)
    elif records and records[0].body is None:
        yield from (line for record in records for line in _rows(record))
    else:
        name = inspect.unwrap(value).__name__  # type: ignore[arg-type]
        yield from (Line("rust", name, place) for place in _native.binding(name))


def _rows(record: _C.Operation) -> Iterator[Line]:
    yield from (Line("rust", record.name, place) for place in _native.rows(record.file, record.name))
    yield from (Line("derivative", record.name, place) for place in _native.table_rows(record.file, record.name))


def _is_reached(step: Step) -> bool:
    """As opposed to the making of the example's arguments."""
    return not any(code is _examples.make.__code__ for code in step.callers)


def _is_plumbing(step: Step, value: object) -> bool:
    if step.operation is not None and step.operation.function is value:
        return False
    if step.operation is not None and _PLUMBING_FLAGS.intersection(step.operation.flags):
        return True
    return all(event.name in _PLUMBING_PRIMITIVES for event in step.events)


def _is_fused(event: _C.WatchEvent) -> bool:
    return (event.function or "").endswith("Backward") or event.name not in _SMALL_PRIMITIVES


def _is_plumbing_module(file: Path) -> bool:
    return any(part in file.as_posix() for part in _PLUMBING_MODULES)


def _callers(role: str, step: Step) -> Iterator[Line]:
    own = (code for code in step.callers if not _is_plumbing_module(Path(code.co_filename)))
    yield from (Line(role, place.symbol, place) for place in map(_python.place_of, own) if place)


def _forward_lines(step: Step) -> Iterator[Line]:
    record, events = step.operation, step.events
    if record is not None:
        yield from _rows(record)
    # A node belongs to the launches since the one before it.
    main = [event for event in events if event.on_cpu and event.name not in _PLUMBING_PRIMITIVES]
    has_launched = False
    for event in events:
        if event.on_cpu and main and event not in main:
            continue
        if event.on_cpu:
            yield from _kernels(event)
        elif main and not has_launched:
            continue
        has_launched = event.on_cpu is not None
        for place in _native.around(event.file, event.line):
            yield Line("rust", record.name if record else place.symbol, place)
        if not event.on_cpu and record and not _native.table_rows(record.file, record.name):
            yield Line("derivative", record.name, _native.statement(event.file, event.line))


def _kernels(event: _C.WatchEvent) -> Iterator[Line]:
    if event.on_cpu is None:
        return
    subject = f"{event.name}::{event.function}" if event.function else event.name
    on_cpu, on_cuda = _native.elementwise(event.function) if event.function else ([], [])
    yield from (Line("cpu", subject, place) for place in on_cpu or _native.function(event.on_cpu))
    if not on_cuda and event.on_cuda:
        launcher, kernels = event.on_cuda
        on_cuda = _native.function(launcher) + [place for kernel in kernels for place in _native.cuda_kernel(*kernel)]
    yield from (Line("cuda", subject, place) for place in on_cuda)
