from itertools import count

import pytest

from gpumatrix.model.change import Change
from gpumatrix.repair.search import Budget, Search
from gpumatrix.system import stopping


def adding(*names):
    return [Change(require=(name,)) for name in names]


def attempt(installed, change):
    return None if "bad" in change.require else (*installed, *change.require)


def test_follow_ups_are_tried_before_the_next_candidate_and_only_to_the_depth():
    search = Search(attempt, Budget(99), lambda installed: adding(f"after-{len(installed)}"), depth=2)
    found = list(search.run((), adding("a", "bad", "b")))
    assert [state for _, state in found] == [("a",), ("a", "after-1"), ("b",), ("b", "after-1")]
    assert [change.require for change, _ in found] == [state for _, state in found]


def test_a_rejected_candidate_costs_a_trial_and_none_is_produced_past_the_budget():
    produced = count()
    endless = (Change(require=("bad",)) for _ in produced)
    search = Search(attempt, Budget(5))
    assert list(search.run((), endless)) == []
    assert (search.budget.spent, next(produced)) == (5, 5)


def test_a_candidate_that_was_found_as_the_time_ran_out_is_still_tried():
    produced = []

    def candidates():
        for name in "ab":
            produced.append(name)
            yield Change(require=(name,))

    with stopping.budgeted(lambda: bool(produced)):
        results = Search(lambda state, change: change.require, Budget(5)).run((), candidates())
        assert next(results)[1] == ("a",)
        with pytest.raises(stopping.OutOfBudget):
            next(results)
    assert produced == ["a"]
