"""Shows progress on standard error: one updating line for each matrix row on a terminal, or plain lines in a log."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich import progress as live
from rich.console import RenderableType

from gpumatrix.system.console import new_console, printable
from gpumatrix.system.sizes import format_size

_LOG_SECONDS = 15


class _Bar(live.BarColumn):
    def render(self, task: live.Task) -> RenderableType:  # type: ignore[override]
        return super().render(task) if task.total else ""


class Progress:
    def __init__(self) -> None:
        self.console = new_console(stderr=True)
        self._tasks: dict[str, live.TaskID] = {}
        self._changing = threading.Lock()
        self._live = live.Progress(
            live.SpinnerColumn(),
            live.TextColumn("{task.fields[row]}", style="bold", markup=False),
            live.TimeElapsedColumn(),
            live.TextColumn("{task.description}", markup=False),
            _Bar(),
            console=self.console,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
        )

    @contextmanager
    def shown(self) -> Iterator[None]:
        with self._live if self.console.is_interactive else nullcontext():
            yield

    def say(self, text: str, style: str | None = None) -> None:
        self.console.print(printable(text), style=style)

    def stage(self, row: str, text: str) -> None:
        """Report that a matrix row has reached a new stage, such as building. This is printed in logs too."""
        if not self.console.is_interactive:
            self.say(f"{row}: {text}")
        self.detail(row, text)

    def detail(self, row: str, text: str) -> None:
        """Update a matrix row's progress line on a terminal. Logs omit these updates, which are too frequent."""
        with self._changing:
            if row not in self._tasks:
                self._tasks[row] = self._live.add_task(text, row=row, total=None)
            self._live.update(self._tasks[row], description=text)

    @contextmanager
    def download(self, name: str, size: int) -> Iterator[Callable[[int], None]]:
        """Show a progress bar, and yield a function that advances it by a number of bytes."""
        task = self._live.add_task(format_size(size), row=name, total=size)
        try:
            yield lambda count: self._live.advance(task, count)
        finally:
            self._live.remove_task(task)

    @contextmanager
    def bar(self, name: str) -> Iterator[Callable[[float, str], None]]:
        """Show a progress bar, and yield a function that sets the fraction done and the text beside the bar.

        A log gets that text as a line at intervals.
        """
        task, logged = self._live.add_task("", row=name, total=1), time.monotonic()

        def update(fraction: float, text: str) -> None:
            nonlocal logged
            self._live.update(task, completed=fraction, description=text)
            if not self.console.is_interactive and time.monotonic() - logged >= _LOG_SECONDS:
                logged = time.monotonic()
                self.say(f"{name}: {text}")

        try:
            yield update
        finally:
            self._live.remove_task(task)

    def finish(self, row: str, text: str, style: str | None = None) -> None:
        with self._changing:
            if row in self._tasks:
                self._live.remove_task(self._tasks.pop(row))
        self.say(f"{row}: {text}", style)
