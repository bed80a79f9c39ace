"""The `@check` decorator, and the exceptions that end a check with neither a pass nor a failure."""

from __future__ import annotations

from typing import Any, Callable, NoReturn, TypeVar, cast

import pytest

Body = TypeVar("Body", bound=Callable[..., Any])


class NotRun(pytest.skip.Exception):  # type: ignore[misc,name-defined]
    """Raised when a check applies to this environment but cannot run, for example because it needs a second GPU."""

    def __init__(self, reason: str, code: str | None = None) -> None:
        super().__init__(f"not run: {reason}")
        self.reason, self.code = reason, code


class MachineFault(Exception):
    """A check could not finish because of the machine, and not because of the environment under test."""


def check(
    id: str,
    *,
    needs: tuple[str, ...] = (),
    frameworks: tuple[str, ...] = (),
    gate: bool = False,
    seconds: float | None = None,
) -> Callable[[Body], Body]:
    """Mark a test function as a conformance check. Pass only literals, because gpumatrix parses them from the source.

    `needs` holds "gpu", "two-gpus", "numpy", keys of `LIMITED_NEEDS` or `TOOL_NEEDS`, or import names of optional
    packages. A function that takes `device` runs once on each device. If a check with `gate=True` fails, the checks
    that depend on it do not run. `seconds` shortens the check's time limit, and is scaled up for more than two GPUs.
    """
    mark = pytest.mark.check(id=id, needs=needs, frameworks=frameworks, gate=gate, seconds=seconds)
    return cast("Callable[[Body], Body]", mark)


def not_run(reason: str, code: str | None = None) -> NoReturn:
    """End a check as `not-run` because something that it needs is missing. Use `pytest.skip` if it does not apply."""
    raise NotRun(reason, code)
