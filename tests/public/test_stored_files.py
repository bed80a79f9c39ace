"""Locks and results that the release wrote open whole."""

import json
import shutil
from pathlib import Path

from public import facts

REPOSITORY = Path(__file__).parents[2]


def digests(witness):
    (witness.folder / "none").mkdir()
    rows = json.loads(witness.run("merge none --matrix matrix.yaml --json"))["rows"]
    return {f"{row['name']} {row['lock_digest']}" for row in rows if row["lock_digest"]}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_released_locks_keep_their_digests_and_need_no_relock(offline, pinned):
    locks, recipes = offline.folder / "environments", offline.folder / "dockerfiles"
    locks_before, recipes_before = contents(locks), contents(recipes)
    only = " ".join(f"--only {row.name}" for row in sorted(locks.iterdir()))
    offline.document(f"lock {only}")  # the changelog's upgrade step for rows with Triton
    offline.document(f"lock --check {only}")
    assert contents(locks) == locks_before
    for path, text in contents(recipes).items():
        # Such a row moves to the base image that has a C compiler, and nothing else changes.
        has_triton = b"\ntriton==" in locks_before[locks / path.stem / "requirements.txt"]
        old = recipes_before.pop(path)
        expected = old.replace(b"=python:3.11-slim\n", b"=python:3.11\n") if has_triton else old
        assert text.partition(b"# gpumatrix checksum: ")[0] == expected
    assert not recipes_before
    offline.run("lock --check --only tf-newest", "no lock")
    offline.run("lock --check --upgrade")
    pinned("released-locks", offline.facts | digests(offline))


def test_the_repository_keeps_the_locks_of_the_released_rows(offline, pinned):
    shutil.rmtree(offline.folder / "environments")
    shutil.copytree(REPOSITORY / "environments", offline.folder / "environments")
    shutil.copy(REPOSITORY / "matrix.yaml", offline.folder)
    pinned("repository-locks", digests(offline))


def test_a_released_conflict_keeps_its_reason(offline):
    row = offline.project.rows("run", "--only", "both-as-pinned", "--backend", "venv")["both-as-pinned"]
    stored = offline.project.lock("both-as-pinned")["conflict"]
    # A fix may be worded anew.
    facts.assert_kept(
        facts.values({key: stored[key] for key in stored.keys() - {"fix"}}), facts.values(*row["findings"])
    )


def test_released_results_open_whole_and_still_count_for_their_rows(offline):
    stored = {row["name"]: row for row in json.loads((offline.folder / "results.json").read_text())["rows"]}
    merged = offline.project.rows("merge", "results.json", "--out", offline.project.out)
    # The matrix has rows that were not run.
    placed = offline.project.rows("merge", "results.json", "--matrix", "matrix.yaml", status=3)
    for rows in (merged, offline.project.stored(), placed):
        facts.assert_kept(facts.values(stored), facts.values(rows))
