"""Work that several threads may want, done by the first of them."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Generic, TypeVar

Value = TypeVar("Value")


class Once(Generic[Value]):
    """A failure is remembered too, so that an index that is down is not asked again for every row."""

    def __init__(self) -> None:
        self._futures: dict[Hashable, Future[Value]] = {}
        self._claiming = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        with self._claiming:
            is_first = key not in self._futures
            future = self._futures.setdefault(key, Future())
        if is_first:
            try:
                future.set_result(make())
            except BaseException as error:
                future.set_exception(error)
        return future.result()
