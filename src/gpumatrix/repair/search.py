"""The search loop that all repairs share: try candidate changes in order, and add further changes to partial fixes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from gpumatrix.model.change import Change
from gpumatrix.system import stopping

State = TypeVar("State")


@dataclass
class Budget:
    """Limits how many candidate fixes a search may evaluate. `SearchBudget` limits time and downloads."""

    trials: int
    spent: int = 0

    @property
    def is_exhausted(self) -> bool:
        return self.spent >= self.trials


@dataclass(frozen=True)
class Search(Generic[State]):
    """A depth-first search for a fix. `State` is the caller's record of a row or project after some changes."""

    # Makes a change and evaluates the result. It returns None to reject the change.
    attempt: Callable[[State, Change], State | None]
    budget: Budget
    # Proposes further changes for a state, because one change can uncover another fault.
    follow_ups: Callable[[State], Iterable[Change]] = lambda _: ()
    depth: int = 1  # the most changes that are made on top of each other

    def run(self, start: State, candidates: Iterable[Change]) -> Iterator[tuple[Change, State]]:
        """Try each candidate change on `start`. Yield each accepted state, with the combined change that led to it."""
        return self._from(start, Change(), candidates, self.depth)

    def _from(
        self, state: State, so_far: Change, candidates: Iterable[Change], depth: int
    ) -> Iterator[tuple[Change, State]]:
        waiting = iter(candidates)  # producing a candidate may cost a request, so none is taken past the budget
        while not self.budget.is_exhausted:
            stopping.checkpoint()  # not after `next`, which may return a fix that it confirmed as the time ran out
            if not (change := next(waiting, None)):
                break
            self.budget.spent += 1
            if (after := self.attempt(state, change)) is None:
                continue
            combined = so_far.then(change)
            yield combined, after
            if depth > 1:
                yield from self._from(after, combined, self.follow_ups(after), depth - 1)
