"""Values that will be ready later, as `Work.get_future` and communication hooks return them."""

from __future__ import annotations

import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Generic, TypeVar

from rushlight._support import missing as _missing

__all__ = ["Future", "collect_all", "wait_all"]

_T = TypeVar("_T")
_S = TypeVar("_S")
_Completions = deque[Callable[[], None]]


class _Thread(threading.local):
    deferred: _Completions | None = None


_thread = _Thread()


@contextmanager
def _deferring(completions: _Completions) -> Iterator[None]:
    """Collectives' futures made in this block are completed by this thread, in order, when it waits for one.

    So the collectives that their callbacks start come in the same order on every rank.
    """
    before, _thread.deferred = _thread.deferred, completions
    try:
        yield
    finally:
        _thread.deferred = before


def _without_frames(error: BaseException) -> BaseException:
    """A copy, since a traceback leads back to the future that holds the error, and to the tensors of its frames."""
    twin = type(error).__new__(type(error), *error.args)
    twin.args = error.args
    vars(twin).update(vars(error))
    return twin


class Future(Generic[_T]):
    """A result or an exception that is set once. Callbacks run in order, on the thread that sets it."""

    def __init__(self, *, devices: object = None) -> None:
        self._lock, self._finished = threading.Lock(), threading.Event()
        self._value: Any = None
        self._error: BaseException | None = None
        self._callbacks: list[Callable[[Future[_T]], object]] = []

    def done(self) -> bool:
        """Whether the future has completed."""
        while _thread.deferred and not self._finished.is_set():
            _thread.deferred.popleft()()
        return self._finished.is_set()

    def wait(self) -> _T:
        """Wait for the value and return it, or raise the error."""
        if not self.done():
            self._finished.wait()
        return self.value()

    def value(self) -> _T:
        """The value of a future that is done."""
        if not self.done():
            raise RuntimeError("the future has no value yet: call wait()")
        if self._error is not None:
            raise _without_frames(self._error)
        value: _T = self._value
        return value

    def add_done_callback(self, callback: Callable[[Future[_T]], object]) -> None:
        """Call `callback(self)` once it is done, or now if it is. An error in the callback is only printed."""
        with self._lock:
            if not self._finished.is_set():
                self._callbacks.append(callback)
                return
        self._call(callback)

    def then(self, callback: Callable[[Future[_T]], _S]) -> Future[_S]:
        """A future for the result of `callback(self)`, which is called once this one is done."""
        following: Future[_S] = Future()
        self.add_done_callback(partial(_follow, following, callback))
        return following

    def set_result(self, result: _T) -> None:
        """Complete the future with a value, and run the callbacks."""
        self._finish(result, None)

    def set_exception(self, result: BaseException) -> None:
        """Complete the future with an exception, which `wait` and `value` raise, and run the callbacks."""
        if not isinstance(result, BaseException):
            raise TypeError(f"set_exception takes an exception, not {type(result).__name__}")
        self._finish(None, _without_frames(result))

    def _finish(self, value: object, error: BaseException | None) -> None:
        with self._lock:
            if self._finished.is_set():
                raise RuntimeError("a future can be completed only once")
            self._value, self._error = value, error
            callbacks, self._callbacks = self._callbacks, []
            self._finished.set()
        for callback in callbacks:
            self._call(callback)

    def _call(self, callback: Callable[[Future[_T]], object]) -> None:
        try:
            callback(self)
        except Exception:
            traceback.print_exc()

    def __reduce__(self) -> Any:
        raise TypeError("a future belongs to its process, and cannot be copied or pickled")


def _follow(following: Future[_S], callback: Callable[[Future[_T]], _S], done: Future[_T]) -> None:
    try:
        result = callback(done)
    except Exception as error:
        # As in PyTorch it becomes a RuntimeError, unless it is one, such as the failure of a collective.
        failure = error if isinstance(error, RuntimeError) else RuntimeError(f"{type(error).__name__}: {error}")
        if not hasattr(failure, "__notes__"):
            failure.add_note("In a future's callback:\n" + "".join(traceback.format_tb(error.__traceback__)).rstrip())
        following.set_exception(failure)
        del failure
    else:
        following.set_result(result)


def collect_all(futures: Iterable[Future[Any]]) -> Future[list[Future[Any]]]:
    """A future for the list of `futures`, which is done once all are, or has the first of their errors."""
    given = list(futures)
    collected: Future[list[Future[Any]]] = Future()
    # Each is put here only when it is done, so that one that never is belongs to no cycle.
    arrived: dict[int, Future[Any]] = {}
    count, lock = len(given), threading.RLock()

    def note(place: int, future: Future[Any]) -> None:
        with lock:
            arrived[place] = future
            if collected._finished.is_set():
                return
            if future._error is not None:
                collected.set_exception(future._error)
            elif len(arrived) == count:
                collected.set_result([arrived[number] for number in range(count)])

    for place, future in enumerate(given):
        future.add_done_callback(partial(note, place))
    if not given:
        collected.set_result([])
    return collected


def wait_all(futures: Iterable[Future[Any]]) -> list[Any]:
    """Wait for all the futures, and return their values."""
    return [future.value() for future in collect_all(futures).wait()]


_missing.explain_missing_names(__name__)
