"""The engine works on other threads, without the GIL, while the caller's waits where Ctrl-C can reach it."""

import atexit
import queue
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Generic, TypeVar

from gemlet import _native
from gemlet._errors import UsageError

Result = TypeVar("Result")

collecting = threading.local()


def note_collection(phase: str, _: object) -> None:
    """For `gc.callbacks`, once an engine runs Python code. A collection there must not wait for that engine's work."""
    collecting.is_on = phase == "start"


class SharedEngine:
    """An engine that many threads use, and that any of them may close."""

    def __init__(self, engine: _native.Engine) -> None:
        self._engine = engine
        self._changed = threading.Condition()
        self._stops: list[_native.Stop] = []  # One for each call in progress.
        self._is_closed = False

    def check_open(self) -> None:
        if self._is_closed:
            raise UsageError("the model has been closed")

    @contextmanager
    def use(self, stop: _native.Stop) -> Iterator[_native.Engine]:
        """The engine stays open until the block ends. `close` sets `stop` to hasten that."""
        with self._changed:
            self.check_open()
            self._stops.append(stop)
        try:
            yield self._engine
        finally:
            with self._changed:
                self._stops.remove(stop)
                self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            for stop in self._stops:
                stop.set()
            self._changed.wait_for(lambda: not self._stops)
            self._engine.close()


@contextmanager
def workers(count: int) -> Iterator[tuple[ThreadPoolExecutor, _native.Stop]]:
    """However the block ends, the work has been stopped and has ended before the caller goes on."""
    pool, stop = ThreadPoolExecutor(count, "gemlet"), _native.Stop()
    try:
        yield pool, stop
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)


def interruptibly(work: Callable[[_native.Stop], Result]) -> Result:
    with workers(1) as (pool, stop):
        return pool.submit(work, stop).result()


class Background(Generic[Result]):
    """Work that goes on between the caller's calls. `end` stops it, and so do dropping this object and Python's exit.

    Python would wait for a pool's threads before it ran any such clean-up, so these are daemons.
    """

    def __init__(self) -> None:
        self.stop = _native.Stop()
        self.results: queue.SimpleQueue[Result | Exception] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self.end = weakref.finalize(self, self._end, self.stop, self._threads)

    def start(self, work: Callable[[], Result]) -> None:
        """Its result, or what it raises, comes to `results`. It must not refer to this object."""
        results = self.results

        def run() -> None:
            try:
                results.put(work())
            except Exception as error:
                results.put(error)

        thread = threading.Thread(target=run, name="gemlet", daemon=True)
        thread.start()
        self._threads[:] = [*filter(threading.Thread.is_alive, self._threads), thread]

    @staticmethod
    def _end(stop: _native.Stop, threads: list[threading.Thread]) -> None:
        stop.set()
        for thread in threads:
            if getattr(collecting, "is_on", False):
                atexit.register(thread.join)
            elif thread is not threading.current_thread():
                thread.join()
