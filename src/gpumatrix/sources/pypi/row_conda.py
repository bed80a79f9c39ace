"""Solves the conda packages of a matrix row. The answer does not depend on the machine that asks."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date

from gpumatrix.conformance.common.names import numbers, spec_name
from gpumatrix.errors import InputError
from gpumatrix.frameworks import FRAMEWORKS, requirement_for
from gpumatrix.frameworks.from_conda import FIRST_SPLIT_CUDA, conda_name, framework_of, python_specs
from gpumatrix.model.conda import CONDA_FORGE, CondaPackage
from gpumatrix.model.row import Row
from gpumatrix.model.versions import major, minor_release
from gpumatrix.sources.conda.reader import CondaReader, Provided
from gpumatrix.sources.conda.solver import CondaConflict, CondaSolver, Request, Solution
from gpumatrix.sources.conda.specs import parse_spec
from gpumatrix.sources.conda.virtual import virtual_packages
from gpumatrix.sources.pypi.cuda_choice import CudaChoice
from gpumatrix.sources.pypi.releases import Conflict

_ANY_DRIVER = "99"  # as `__cuda`. A lock is for every machine, and the rules then judge the driver.
_SPLIT_TOOLKIT = (
    *("cuda-cudart", "cuda-cupti", "cuda-nvrtc"),
    *("libcublas", "libcufft", "libcurand", "libcusolver", "libcusparse", "libnvjitlink"),
)
_EVIDENCE_LINES = 30


class NoSuchLibrary(InputError):
    """conda-forge has no such release of CUDA or cuDNN."""


@dataclass(frozen=True)
class SolvedConda:
    """A row's conda packages, and the Python distributions that they install."""

    packages: tuple[CondaPackage, ...] = ()
    provided: dict[str, Provided] = field(default_factory=dict)


@dataclass(frozen=True)
class RowSolver:
    """Solves conda packages as of one date. It keeps the `locked` builds where they still fit."""

    as_of: date | None
    locked: Sequence[CondaPackage]
    solver: CondaSolver
    tools: Sequence[str] = ()  # the match specs of the row's compilers

    def solve(self, row: Row, choice: CudaChoice, constraints: Sequence[str] = ()) -> SolvedConda:
        """Return a row's conda packages. Raise Conflict if they clash, or InputError if one does not exist."""
        python, abi = python_specs(row.python)
        pinned = {framework_of(spec.name) for spec in map(parse_spec, row.conda) if spec.pinned_version}
        versions = {name: _framework_spec(name, version) for name, version in row.frameworks.items()}
        specs = [python, *row.conda, *_toolkit_specs(choice), *self.tools]
        specs += [versions[name] for name in row.conda_frameworks if name in versions and name not in pinned]
        request = Request(
            specs,
            platform=row.platform,
            virtual=virtual_packages(row.platform, None if row.torch_build == "cpu" else _ANY_DRIVER),
            as_of=self.as_of,
            locked=self.locked,
            constraints=[abi, *versions.values(), *constraints],
            priority="flexible",
        )
        solution = self._with_cudnn(request, row, choice)
        packages = tuple(sorted(solution.packages, key=lambda package: package.name))
        return SolvedConda(packages, CondaReader().distributions(packages, solution.address))

    def _with_cudnn(self, request: Request, row: Row, choice: CudaChoice) -> Solution:
        """Solve with the chosen cuDNN. If the row did not name it, a later minor release will also do."""
        alternatives = [[f"cudnn {choice.cudnn}.*"] if choice.cudnn else []]
        if choice.cudnn and not row.cudnn:
            alternatives = [[f"cudnn {minor_release(choice.cudnn)}.*"]]
            alternatives.append([f"cudnn >={minor_release(choice.cudnn)},<{int(major(choice.cudnn)) + 1}"])
        conflicts = []
        for cudnn in alternatives:
            try:
                return self.solver.solve(replace(request, specs=[*request.specs, *cudnn]))
            except CondaConflict as conflict:
                conflicts.append(conflict)
        raise self._explained(conflicts[-1], row, choice)

    def _explained(self, conflict: CondaConflict, row: Row, choice: CudaChoice) -> Exception:
        as_of = f" as of {self.as_of}" if self.as_of else ""
        for spec in conflict.unmatched:
            name, channel = spec_name(spec), parse_spec(spec).channel or CONDA_FORGE
            absence = f"{channel} has no package for {row.platform.title} that fits {spec!r}{as_of}"
            if spec in row.conda or framework_of(name):
                key = "conda" if spec in row.conda else framework_of(name) or ""
                return InputError(absence, self._nearest(spec, row), where=row.where(key))
            key, title, version = ("cudnn", "cuDNN", row.cudnn) if name == "cudnn" else ("cuda", "CUDA", row.cuda)
            if version and spec not in self.tools and name != "python":
                cause = f"{title} {version} is neither on the package index nor on {CONDA_FORGE}{as_of}"
                return NoSuchLibrary(cause, self._nearest(spec, row), where=row.where(key))
            return Conflict(absence)
        libraries = [
            f"{title} {version}" for title, version in (("CUDA", choice.cuda), ("cuDNN", choice.cudnn)) if version
        ]
        asked = [spec for spec in row.conda if spec_name(spec) in conflict.packages] or list(row.conda)
        asked += [spec for spec in self.tools if "=" in spec and spec_name(spec) in conflict.packages]
        return Conflict(
            f"conda cannot install {', '.join([*asked, *libraries])} with Python {row.python}",
            "\n".join(conflict.reason.splitlines()[:_EVIDENCE_LINES]),
            is_release_missing=False,
        )

    def _nearest(self, spec: str, row: Row) -> str:
        """Suggest the versions of a package that are nearest to the one in a spec which matches nothing."""
        parsed = parse_spec(spec)
        builds = self.solver.builds(parsed.name, [parsed.channel or CONDA_FORGE], row.platform, self.as_of)
        if not builds:
            return "Check the name. A package of another channel is written CHANNEL::NAME."
        versions, wanted = list(dict.fromkeys(build.version for build in builds)), parsed.pinned_version
        if wanted in versions:
            return f"Its builds of {wanted} include {', '.join([b.build for b in builds if b.version == wanted][:3])}."
        older = [version for version in versions if not wanted or numbers(version) < numbers(wanted)]
        newer = [version for version in versions if version not in older]
        return f"Did you mean {' or '.join([*older[:1], *newer[-1:]])}?"


def _framework_spec(name: str, version: str) -> str:
    return f"{conda_name(name)} {requirement_for(name, version).removeprefix(f'{name}==')}"


def _toolkit_specs(choice: CudaChoice) -> list[str]:
    """Return the specs for a row's CUDA. A framework from conda depends on the libraries that it needs."""
    if not choice.cuda:
        return []
    if numbers(choice.cuda) < FIRST_SPLIT_CUDA:
        return [f"cudatoolkit {choice.cuda}.*"]
    specs = [f"cuda-version {minor_release(choice.cuda)}.*"]
    if frameworks := choice.wheel_row.frameworks if choice.replaces_toolkit else ():
        specs += _SPLIT_TOOLKIT
        if any("cuda-nvcc" in FRAMEWORKS[name].toolkit_extras for name in frameworks):
            specs.append("cuda-nvcc-tools")
    return specs
