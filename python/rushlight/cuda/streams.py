"""Streams, which are queues of work on a GPU, and events, which are points in them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from rushlight import _C
from rushlight.cuda._devices import Device, index_of

__all__ = ["Event", "Stream", "current_stream", "default_stream", "set_stream", "stream"]


class Stream:
    """A CUDA stream. A lower `priority` number is a higher priority. In a `with` block it is the current stream."""

    def __init__(self, device: Device = None, priority: int = 0) -> None:
        index = index_of(device)
        self._id = (index, _C.cuda_new_stream(index, priority < 0))
        self._outer: list[tuple[int, Stream]] = []

    @classmethod
    def _existing(cls, index: int, handle: int) -> Self:
        found = cls.__new__(cls)
        found._id, found._outer = (index, handle), []
        return found

    @property
    def device(self) -> _C.device:
        """The stream's device."""
        return _C.device("cuda", self._id[0])

    @property
    def cuda_stream(self) -> int:
        """The raw CUDA handle."""
        return self._id[1]

    def synchronize(self) -> None:
        """Wait for the stream's work, and raise any error that occurred on the GPU."""
        _C.cuda_wait_for_stream(self._id)

    def query(self) -> bool:
        """Whether all the stream's work has completed."""
        return _C.cuda_stream_is_done(self._id)

    def record_event(self, event: Event | None = None) -> Event:
        """Record `event`, or a new one, after the work so far."""
        event = Event() if event is None else event
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        """Make future work on this stream wait for `event`. The host does not wait."""
        event.wait(self)

    def wait_stream(self, stream: Stream) -> None:
        """Make future work on this stream wait for the work submitted to `stream` so far. The host does not wait."""
        self.wait_event(stream.record_event())

    def __enter__(self) -> Self:
        self._outer.append((_C.cuda_current_device(), current_stream(self._id[0])))
        set_stream(self)
        return self

    def __exit__(self, *exception: object) -> None:
        device, outer = self._outer.pop()
        _C.cuda_set_stream(outer._id)
        _C.cuda_set_device(device)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and self._id == other._id

    def __hash__(self) -> int:
        return hash(self._id)

    def __repr__(self) -> str:
        return f"<Stream device={self.device} cuda_stream={self.cuda_stream:#x}>"


class Event:
    """A CUDA event. With `blocking`, a thread that waits for it sleeps instead of spinning."""

    def __init__(self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False) -> None:
        if interprocess:
            raise NotImplementedError("events cannot be shared between processes")
        self._timing, self._blocking = bool(enable_timing), bool(blocking)
        self._event: _C.CudaEvent | None = None
        self.device: _C.device | None = None

    def record(self, stream: Stream | None = None) -> None:
        """Record the event in `stream`, by default the current one."""
        stream = current_stream() if stream is None else stream
        if self._event is None:
            self._event, self.device = _C.CudaEvent(stream._id[0], self._timing, self._blocking), stream.device
        self._event.record(stream._id)

    def wait(self, stream: Stream | None = None) -> None:
        """Make future work on `stream`, by default the current one, wait for this event."""
        if self._event is not None:
            self._event.hold((current_stream() if stream is None else stream)._id)

    def query(self) -> bool:
        """Whether the event has completed, or was never recorded."""
        return self._event is None or self._event.is_done()

    def synchronize(self) -> None:
        """Wait until the event has completed."""
        if self._event is not None:
            self._event.synchronize()

    def elapsed_time(self, end_event: Event) -> float:
        """The milliseconds from this event to `end_event`."""
        if not (self._timing and end_event._timing):
            raise ValueError("elapsed_time: both events must be created with enable_timing=True")
        if self._event is None or end_event._event is None:
            raise ValueError("elapsed_time: both events must have been recorded")
        return self._event.milliseconds_until(end_event._event)


def current_stream(device: Device = None) -> Stream:
    """This thread's current stream on a GPU."""
    index = index_of(device)
    return Stream._existing(index, _C.cuda_current_stream(index))


def default_stream(device: Device = None) -> Stream:
    """The stream that every thread starts with."""
    _C.cuda_start(index := index_of(device))
    return Stream._existing(index, 0)


def set_stream(stream: Stream | None) -> None:
    """Make a stream, and its GPU, the current ones of this thread."""
    if stream is not None:
        _C.cuda_set_device(stream._id[0])
        _C.cuda_set_stream(stream._id)


@contextmanager
def stream(stream: Stream | None) -> Iterator[None]:
    """A context manager that sets the current stream."""
    if stream is None:
        yield
    else:
        with Stream._existing(*stream._id):
            yield
