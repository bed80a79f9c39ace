"""Takes one machine's paths out of a row's results, which are published and compared across backends."""

import re
from collections.abc import Iterable
from typing import TypeVar

from gpumatrix.conformance.common.facts import Facts
from gpumatrix.model.finding import Finding
from gpumatrix.model.result import CheckResult

Record = TypeVar("Record", Finding, CheckResult)


def without_local_paths(records: Iterable[Record], facts: Facts, suite: str, scratch: str) -> tuple[Record, ...]:
    python = facts["python"]
    names = {f"{prefix}/": "{python}/" for prefix in python["prefixes"] if prefix not in ("/", "/usr")}
    names |= {f"{scratch}/": "{scratch}/", f"{suite}/": "conformance/"}
    names |= {f"{site}/": "" for site in python["site_packages"]}
    pattern = re.compile("|".join(map(re.escape, sorted(names, key=len, reverse=True))))

    def clean(text: str) -> str:
        text = pattern.sub(lambda match: names[match[0]], text)
        return re.sub(r"[^\s'\"]*/(?:conformance|gpumatrix-probe)-\w{8}\b", "{scratch}", text)

    def cleaned(record: Record) -> Record:
        if isinstance(record, CheckResult):
            return record.model_copy(update={"detail": clean(record.detail)})
        texts = {"message": clean(record.message), "fix": clean(record.fix)}
        return record.model_copy(update={**texts, "evidence": tuple(map(clean, record.evidence))})

    return tuple(map(cleaned, records))
