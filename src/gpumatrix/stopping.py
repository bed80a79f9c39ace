"""Lets an interrupt in the main thread stop the work in every other thread."""

import threading

requested = threading.Event()


class Stopped(BaseException):
    """Unwinds a worker after an interrupt; like KeyboardInterrupt, it passes `except Exception`."""


def checkpoint() -> None:
    if requested.is_set():
        raise Stopped


def pause(seconds: float) -> None:
    if requested.wait(seconds):
        raise Stopped
