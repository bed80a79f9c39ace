"""The comparisons let an addition through, and stop a removal."""

from functools import partial

import pytest
from public import facts

PAGE = """Usage: tool go [OPTIONS] {OLD} [NEW]

  Goes.

Options:
  -j, --jobs N       How many.  [default: 1; x>=1]
  --way <fast|slow>  Which way.  [env var:
                     WAY]
  --json             As JSON.
"""
ROW = {"name": "a", "cuda": None, "checks": [{"id": "x", "seconds": 1.5}]}
SCHEMA = {"properties": {"rows": {"$ref": "#/$defs/row"}}, "$defs": {"row": {"type": "string", "enum": ["a", "b"]}}}
columns = partial(facts.in_order, "column")


def command(page):
    return facts.options(page) | facts.arguments(page)


ADDITIONS = [
    (command, PAGE, PAGE + "  --jax VERSION      New.\n"),
    (command, PAGE, PAGE.replace("How many.", "Other words.").replace("OLD", "FIRST").replace("Options", "Ways")),
    (command, PAGE, PAGE.replace("slow", "slow|safe").replace("--json", "-J, --json").replace("[NEW]", "[NEW]...")),
    (facts.shape, ROW, ROW | {"jax": None, "cuda": "12", "checks": [{"id": "y", "seconds": 2, "notes": []}]}),
    (facts.values, ROW, ROW | {"jax": None}),
    (facts.schema, SCHEMA, {"properties": {"rows": {"type": ["string", "null"], "enum": ["a", "b", "c"]}}}),
    (columns, ["name", "verdict"], ["name", "verdict", "jax"]),
]
REMOVALS = [
    *(
        (command, PAGE, PAGE.replace(old, new))
        for old, new in [
            ("-j, ", ""),
            ("--json ", "--as-json "),
            ("--json ", "--json FILE "),
            ("--jobs N", "--jobs"),
            ("default: 1", "default: 2"),
            ("slow", "safe"),
            ("WAY]", "ROAD]"),
            ("As JSON.", "[required]"),
            ("[NEW]", "{NEW}"),
            (" [NEW]", ""),
        ]
    ),
    (facts.shape, ROW, {"name": "a", "checks": ROW["checks"]}),
    (facts.shape, ROW, ROW | {"name": None}),
    (facts.shape, ROW, ROW | {"checks": [{"id": "x", "seconds": "1.5"}]}),
    (facts.values, ROW, ROW | {"name": "b"}),
    (facts.values, ROW, ROW | {"checks": []}),
    (facts.schema, SCHEMA, SCHEMA | {"$defs": {"row": {"type": "string", "enum": ["a"]}}}),
    (facts.schema, SCHEMA, SCHEMA | {"properties": {"lines": {"$ref": "#/$defs/row"}}}),
    (columns, ["name", "verdict"], ["name", "jax", "verdict"]),
]


@pytest.mark.parametrize(("read", "old", "new"), ADDITIONS, ids=range(len(ADDITIONS)))
def test_an_addition_passes(read, old, new):
    assert old != new
    facts.assert_kept(read(old), read(new))


@pytest.mark.parametrize(("read", "old", "new"), REMOVALS, ids=range(len(REMOVALS)))
def test_a_removal_fails(read, old, new):
    with pytest.raises(AssertionError, match="no longer"):
        facts.assert_kept(read(old), read(new))
