"""Lets an interrupt in the main thread stop the work in every other thread."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

Value = TypeVar("Value")

requested = threading.Event()


class Stopped(BaseException):
    """Unwinds a worker after an interrupt; like KeyboardInterrupt, it passes `except Exception`."""


def checkpoint() -> None:
    """Raises Stopped once an interrupt has come."""
    if requested.is_set():
        raise Stopped


def pause(seconds: float) -> None:
    """A sleep that an interrupt ends."""
    if requested.wait(seconds):
        raise Stopped


def wait_for(call: Callable[[], Value], timeout: float | None = None) -> Value:
    """Make a blocking call that an interrupt can abandon. Raises TimeoutError past the limit."""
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
