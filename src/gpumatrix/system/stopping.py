"""Lets an interrupt, or the end of a budget, stop the work in every thread."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TypeVar

Value = TypeVar("Value")

requested = threading.Event()
_budgets: list[Callable[[], bool]] = []


class Stopped(BaseException):
    """Raised in a worker thread after an interrupt. Like KeyboardInterrupt, `except Exception` does not catch it."""


class OutOfBudget(BaseException):
    """Raised at a checkpoint once the time or the downloads allowed for some work are used up."""


@contextmanager
def budgeted(is_used_up: Callable[[], bool]) -> Iterator[None]:
    """Within this block, make each checkpoint in any thread raise OutOfBudget if `is_used_up` returns True."""
    _budgets.append(is_used_up)
    try:
        yield
    finally:
        _budgets.remove(is_used_up)


def checkpoint() -> None:
    """Raise Stopped if the run has been interrupted, or OutOfBudget if the current work has used up its budget."""
    if requested.is_set():
        raise Stopped
    if any(is_used_up() for is_used_up in tuple(_budgets)):
        raise OutOfBudget


def pause(seconds: float) -> None:
    """Sleep for this many seconds, but raise as `checkpoint` does if the work must stop."""
    end = time.monotonic() + seconds
    while not requested.wait(max(0, min(end - time.monotonic(), 0.2))):
        checkpoint()
        if time.monotonic() >= end:
            return
    raise Stopped


def wait_for(call: Callable[[], Value], timeout: float | None = None) -> Value:
    """Make a blocking call in a thread, so that an interrupt can abandon it. Raise TimeoutError after `timeout`."""
    future: Future[Value] = Future()

    def work() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    worker = threading.Thread(target=work, daemon=True)
    worker.start()
    started = time.monotonic()
    while not future.done():
        checkpoint()
        if timeout is not None and time.monotonic() - started > timeout:
            raise TimeoutError(f"no answer in {timeout:.0f} s")
        worker.join(0.2)
    return future.result()
