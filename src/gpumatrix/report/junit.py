"""Results as JUnit XML: a suite for each row, with its verdict and its checks as cases."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, tostring

from gpumatrix.model.result import RowResult
from gpumatrix.report import cells
from gpumatrix.results.verdicts import is_surprise, project_fails

_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def junit_report(results: Sequence[RowResult]) -> str:
    suites = "".join(f"{tostring(_suite(result), encoding='unicode')}\n" for result in results)
    return f'<?xml version="1.0" encoding="utf-8"?>\n<testsuites name="gpumatrix">\n{suites}</testsuites>\n'


def _suite(result: RowResult) -> Element:
    suite = Element("testsuite", name=cells.printable(result.name), time=f"{result.seconds:.1f}")
    findings = "\n".join(f"{found.code}: {found.message}\nFix: {found.fix}" for found in result.findings)
    _case(suite, "verdict", 0, _verdict_tag(result), cells.verdict_words(result), findings)
    # CI must be as green as the exit status is, so a known fault's failed checks count as skipped.
    failed = "failure" if is_surprise(result) else "skipped"
    for check in result.checks:
        tag = {"pass": None, "skip": "skipped", "not-run": "skipped"}.get(check.outcome, failed)
        name = f"{check.id}[{check.device}]" if check.device else check.id
        _case(suite, name, check.seconds, tag, check.outcome, check.detail)
    if project := result.project:
        tag = None if project.outcome == "pass" else "failure" if project_fails(result) else "skipped"
        _case(suite, "project", project.seconds, tag, project.outcome, project.detail)
    suite.set("tests", str(len(suite)))
    for attribute, tag in _COUNTS.items():
        suite.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
    return suite


def _verdict_tag(result: RowResult) -> str | None:
    if is_surprise(result):
        return "failure"
    return {"error": "error", "untested": "skipped"}.get(result.verdict)


def _case(suite: Element, name: str, seconds: float, tag: str | None, message: str, detail: str) -> None:
    case = SubElement(suite, "testcase", classname=suite.attrib["name"], name=cells.printable(name))
    case.set("time", f"{seconds:.2f}")
    if tag:
        SubElement(case, tag, message=cells.printable(message)).text = cells.printable(detail)
