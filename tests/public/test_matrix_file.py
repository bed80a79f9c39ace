"""What a matrix file may say, and the rows that it means."""

import json
import shutil
from pathlib import Path

import pytest
from public import facts


@pytest.fixture
def named(offline):
    shutil.copy(Path(__file__).with_name("names.yaml"), offline.folder / "matrix.yaml")
    return offline


def names(witness, line):
    return [row["name"] for row in json.loads(witness.run(f"{line} --json"))["rows"]]


def test_the_schema_keeps_its_keys_and_expect_its_codes(offline, pinned):
    found = facts.schema(json.loads(offline.run("schema")))
    # A list of rows, and of codes, may be written as its one item, which would only repeat each fact.
    offline.facts |= {fact.replace("[]", "") for fact in found}
    codes = [fact.split()[-1] for fact in found if fact.startswith("$.rows[].expect[] may be ")]
    offline.project.write({"torch": "2.8", "expect": codes})
    offline.note("expect takes", offline.project.rows("plan").popitem()[1]["expect"])
    pinned("schema", offline.facts)


def test_rows_keep_their_names(named, pinned):
    named.facts |= facts.in_order("row", [row["name"] for row in named.document("plan")["rows"]])
    for line in ("plan --only 'wide*' --only 'lone*'", "plan --tag nightly --tag weekly"):
        named.note(f"`{line}` lists", [" ".join(names(named, line))])
    named.run("plan --only absent")
    pinned("plan", named.facts)


def test_rows_keep_their_shards(named, pinned):
    for shard in ("1/4", "2/4", "3/4", "4/4"):
        named.note(f"shard {shard}:", [" ".join(names(named, f"plan --shard {shard}"))])
    pinned("shards", named.facts)


def test_released_rows_keep_their_shards(offline, pinned):
    offline.note("busy:", [offline.run("plan --busy-shards 9 --missing-from results.json").strip()])
    pinned("busy-shards", offline.facts)
