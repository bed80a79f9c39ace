"""Turns a failed build into a finding."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpumatrix.backends.protocol import Job
from gpumatrix.conformance.toolchain.build_log import first_error
from gpumatrix.errors import ExitStatus, GpumatrixError
from gpumatrix.model.finding import Finding
from gpumatrix.model.lock import Wheel
from gpumatrix.system.secrets import redact


@dataclass(frozen=True)
class Failure:
    """A source distribution that did not build, and the file in the cache that has the build's output."""

    job: Job
    sdist: Wheel
    log: Path
    output: str

    def finding(self, log_name: str) -> Finding:
        """Describe the failure. `log_name` is where the reader can find the build's whole output."""
        error = first_error(self.output)
        tools = ", ".join(f"{tool} {version}" for tool, version in self.job.lock.tools.items())
        architectures = f" for {self.job.architectures}" if self._has_cuda else ""
        evidence = [*error.context, *([f"compiled with {tools}{architectures}"] if tools else [])]
        return Finding(
            code="build-failed",
            message=redact(f"{self.sdist.name} {self.sdist.version} did not build: {error.line}"),
            fix=self._fix(error.line),
            evidence=(*map(redact, evidence), f"the whole output is in {log_name}"),
            package=self.sdist.name,
        )

    @property
    def _has_cuda(self) -> bool:
        return any(build.has_cuda for build in self.job.lock.builds if build.name == self.sdist.name)

    def _fix(self, error: str) -> str:
        if module := re.search(r"No module named '([\w-]+)", error):
            return f"add the package that provides {module[1]} to the row's `packages`, if the index has one"
        if self._has_cuda and "nvcc" not in self.job.lock.tools:
            return "this row's CUDA has no nvcc on conda-forge, so give it a `base_image` that has one"
        if missing := re.search(r"([\w./+-]+): No such file|cannot find (-l\S+)|(\S+): (?:command )?not found", error):
            return f"add the package that provides {missing[missing.lastindex or 0]} to the row's `conda`"
        others = ["the framework", *(f"`{tool}`" for tool in self.job.lock.tools)]
        return f"try another release of {', '.join([self.sdist.name, *others[:-1]])} or {others[-1]}"


class BuildFailed(GpumatrixError):
    """One or more of a row's source distributions did not build. The row is at fault, and not the machine."""

    status = ExitStatus.FAULT

    def __init__(self, failures: Sequence[Failure]) -> None:
        self.failures = failures
        findings = [failure.finding(str(failure.log)) for failure in failures]
        causes = "\n".join(f"{finding.message}\n  {finding.evidence[-1]}" for finding in findings)
        super().__init__(causes, f"Fix: {findings[0].fix}.")
