"""The conformance suite, run from its folder."""

from pathlib import Path

from public import facts

import gpumatrix

SUITE = Path(gpumatrix.__file__).with_name("conformance")


def run_suite(witness, line, when="", flags=(), **variables):
    done = witness.python(*flags, SUITE, "--out", "suite.json", *line.split(), **variables)
    witness.facts.add(f"`{line}`{when and f' with {when}'} exits {done.returncode}")


def test_the_suite_keeps_its_checks_and_its_result_file(offline, pinned):
    run_suite(offline, "--timeout 300")
    result = offline.note_file("suite.json")
    offline.facts.add(f"format_version = {result['format_version']}")
    offline.note("check", [f"{check['id']} in {check['area']}" for check in result["checks"]])
    pinned("checks", offline.facts)


def test_the_suite_keeps_its_options_and_statuses(offline, pinned):
    offline.facts |= facts.options(offline.python(SUITE, "--help").stdout) - {"needs no option"}
    (offline.folder / "torch").mkdir()
    (offline.folder / "torch/__init__.py").write_text("raise ImportError('a stand-in')")
    without = " ".join(f"--without {part}=why" for part in ("torch", "torch-gpu", "tensorflow", "tensorflow-gpu"))
    for line in ("--only to.*", f"--only to.* {without}"):
        run_suite(offline, line, "a broken torch", PYTHONPATH=str(offline.folder))
    run_suite(offline, "--without absent=why")
    run_suite(offline, "--only to.*", "no pytest", flags=["-I", "-S"])
    offline.note_file("suite.json")
    pinned("suite-options", offline.facts)
