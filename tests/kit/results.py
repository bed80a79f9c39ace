"""Made-up results, for testing the code that reads them."""

from datetime import datetime, timezone

from gpumatrix.model.finding import Finding
from gpumatrix.model.result import CheckResult, Gpu, Locked, Results, RowResult
from gpumatrix.results.store import results_json


def result(verdict, day=1, name="a", gpu=None, codes=(), outcomes=None, pins=None, **more):
    requirements = [f"{package}=={version} --hash=sha256:0" for package, version in (pins or {}).items()]
    lock = {"lock": Locked(as_of=f"2026-01-{day:02}", requirements=requirements), "lock_digest": str(pins)}
    return RowResult(
        **{
            "name": name,
            "verdict": verdict,
            "measured_at": datetime(2026, 1, day, tzinfo=timezone.utc),
            "gpus": [Gpu(name=gpu)] if gpu else [],
            "findings": [Finding(code=code, message="m", fix="f") for code in codes],
            "checks": [CheckResult(id=check, area="to", outcome=how) for check, how in (outcomes or {}).items()],
            **(lock if pins else {}),
            **more,
        }
    )


def write_results(file, *results):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(results_json(Results(rows=results)))
    return file
