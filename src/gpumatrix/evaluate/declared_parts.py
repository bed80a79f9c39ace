"""Adds to a prediction the packages whose files were not read, from their pins and from what their vendors state."""

import re
from collections.abc import Iterator, Sequence

from gpumatrix.conformance.common.facts import Inventory
from gpumatrix.conformance.common.names import conda_family, file_name, numbers, stem
from gpumatrix.conformance.common.python_code import Code
from gpumatrix.conformance.fact_checks.conditions import is_conda, missing_libraries
from gpumatrix.conformance.frameworks import is_part
from gpumatrix.evaluate.predicted_inventory import add_build
from gpumatrix.evaluate.predicted_loading import LibrarySearch
from gpumatrix.frameworks import BUILD_INDEX, FRAMEWORKS, WITH_BUILDS, provided_by
from gpumatrix.frameworks.from_conda import framework_of
from gpumatrix.inventory.platform import platform_of
from gpumatrix.model.declared import DeclaredConda, DeclaredInImage, System
from gpumatrix.model.gap import Gap
from gpumatrix.model.result import Build
from gpumatrix.model.row import Row
from gpumatrix.model.versions import build_of_cuda, cuda_of_build, is_before
from gpumatrix.model.wheel_facts import Binaries, FrameworkContents, WheelContents, WheelFacts
from gpumatrix.nvidia.toolkit import is_known_cuda, toolkit_libraries
from gpumatrix.results import torch_variants
from gpumatrix.rules.fault import listed
from gpumatrix.sources.conda import declared
from gpumatrix.sources.conda.prefix import PredictedPrefix
from gpumatrix.sources.wheels.static_linking import untried_package

_FIRST_CUDA_WITH_CUDNN_8 = (10, 2)  # no framework was built with cuDNN 8 for an earlier CUDA
_REACH_CHANNEL = "Make its channel reachable, or set a mirror in ~/.condarc. Or run `gpumatrix doctor` once installed."


class DeclaredParts:
    """Completes the facts about an environment, and collects the `notes` and `gaps` that say what they rest on."""

    def __init__(self, facts: Inventory, search: LibrarySearch) -> None:
        self._facts, self._search = facts, search
        self.notes: list[str] = []
        self.gaps: list[Gap] = []

    def add_preinstalled(self, packages: Sequence[DeclaredInImage], system: System | None) -> None:
        """Add the frameworks that an image holds, except those that the project replaces."""
        facts = self._facts
        for package in packages:
            name = provided_by(package.name)
            if not name or name in facts["frameworks"]:
                continue
            self._add_framework(name, package.name, package.build, numpy_1_only=package.numpy_1_only)
            self.notes.append(
                f"{package.name} {package.version} is in the image already. Its build is as stated by"
                f" {package.stated_by}, and was not read."
            )
            if not (package.build or package.is_cpu_build):
                self._unknown_build(name, "framework-not-examined", "Run `gpumatrix doctor` in the built image.")
        if system and system.source == "vendor" and facts["sources"]["cuda_libraries"] == "package":
            facts["sources"]["cuda_libraries"] = "vendor"

    def add_conda(self, prefix: PredictedPrefix, row: Row) -> None:
        """Add the conda packages that were not read: those with no channel, and frameworks over the read limit."""
        for name, framework in FRAMEWORKS.items():
            parts = prefix.framework_parts(name)
            if parts and name not in self._facts["frameworks"]:
                is_cuda = declared.uses_cuda([prefix.records[part] for part in parts], prefix.records)
                if is_cuda or name in row.framework_names or not framework.is_plain_package_too:
                    self._add_from_pins(name, parts, prefix, is_cuda=is_cuda)
        unread = [package for package in prefix.declared.values() if package.name not in prefix.replaced]
        if unread:
            shown = [
                package for package in unread if declared.may_use_gpu(package) or declared.is_selector(package.name)
            ]
            others = [f"{len(unread) - len(shown)} more"] if len(unread) > len(shown) else []
            names = listed([*map(_spec_of, shown), *others]) if shown else listed(map(_spec_of, unread))
            self.notes.append(f"These conda packages were judged by their pins and build strings alone: {names}.")
            self.gaps += self._unjudged(unread, prefix)

    def add_companions(self, prefix: PredictedPrefix) -> None:
        """List unread packages such as torchvision among a framework's users, so that rules see their build strings."""
        for name, framework in FRAMEWORKS.items():
            for package in prefix.declared.keys() & set(framework.dependants) - prefix.replaced.keys():
                if not is_part(package):
                    self._facts["packages"][package] = untried_package([name], Code([], [], False, False))

    def _add_from_pins(self, name: str, parts: list[str], prefix: PredictedPrefix, *, is_cuda: bool | None) -> None:
        records = [prefix.records[part] for part in parts]
        owner = name if name in self._facts["wheels"] else prefix.owners[parts[0]]
        release = self._facts["wheels"][owner]["version"]
        cudnn, in_build = declared.compiled_cudnn(records), declared.cuda_in_build(records)
        build = Build(cuda=in_build or declared.cuda_beside(prefix.records), cudnn_compiled=cudnn, cudnn_loaded=cudnn)
        if not cudnn and build.cuda and numbers(build.cuda) < _FIRST_CUDA_WITH_CUDNN_8:
            build = build.changed(cudnn_loaded="7")
        is_by_pytorch = name == WITH_BUILDS and parts[0] in prefix.declared and _is_pytorchs(prefix.declared[parts[0]])
        if is_by_pytorch and is_cuda and build.cuda and len(numbers(release)) > 1:
            build = self._with_published_gpus(build, release, is_pinned=bool(in_build))
        # Other channels' builds keep the solver from choosing NumPy 2, though not pip.
        may_get_numpy_2 = is_by_pytorch or not is_conda(self._facts, "numpy") or "numpy" in prefix.declared
        is_early = name == WITH_BUILDS and bool(release) and is_before(release, torch_variants.FIRST_FOR_NUMPY_2)
        numpy_1_only = is_early and may_get_numpy_2
        self._add_framework(name, owner, build if is_cuda else None, numpy_1_only=numpy_1_only)
        if is_cuda is None:
            self._unknown_build(name, "conda-package", f"Pin its build string. {_REACH_CHANNEL}")
        elif is_cuda and build.cuda and is_known_cuda(build.cuda) and not platform_of(self._facts).is_windows:
            # Its own dependencies bring what it needs, so only the libraries that the file pins can be wrong.
            present = {stem(path): file_name(path) for path in prefix.binaries}
            names = list(map(file_name, toolkit_libraries(build.cuda, ("cudart",)))) if "cudart" in present else []
            names += [present["cudnn"]] if "cudnn" in present and not is_by_pytorch else []
            self._search.load(FRAMEWORKS[name], names, Binaries(file=""))

    def _with_published_gpus(self, build: Build, release: str, *, is_pinned: bool) -> Build:
        """Add the GPUs that PyTorch lists for its build of a release for one CUDA."""
        known = torch_variants.builds_of_release(release, platform_of(self._facts))
        if published := known.get(build_of_cuda(build.cuda or "")):
            self.notes.append(
                f"Source for the GPUs of torch {release}: {BUILD_INDEX.owner} release notes (not tested)."
            )
            cudnn = build.cudnn_compiled or published.cudnn_compiled
            return published.changed(cudnn_compiled=cudnn, cudnn_loaded=cudnn)
        if known and not is_pinned:
            offered = listed(sorted(map(cuda_of_build, known), key=numbers))
            message = (
                f"No build of pytorch {release} for CUDA {build.cuda} is known, so conda may choose a CPU build."
                f" Its known builds are for CUDA {offered}."
            )
            self.gaps.append(Gap(code="conda-package", package="pytorch", message=message, fix="Pin one of those."))
        return build

    def _add_framework(self, name: str, owner: str, build: Build | None, *, numpy_1_only: bool) -> None:
        contents = WheelContents(files={}, framework=FrameworkContents(name=name, build=build))
        binaries = Binaries(file="", numpy_1_only=numpy_1_only)
        add_build(self._facts, name, owner, WheelFacts(contents=contents, binaries=binaries))
        if self._facts["sources"]["builds"] == "package":
            self._facts["sources"]["builds"] = "vendor"

    def _unknown_build(self, name: str, code: str, fix: str) -> None:
        found = self._facts["frameworks"][name]
        found["cuda_build"] = None
        message = f"It is not known whether {name} {found['version']}".strip() + " is a build with CUDA."
        self.gaps.append(Gap(code=code, package=name, message=message, fix=fix))

    def _unjudged(self, unread: Sequence[DeclaredConda], prefix: PredictedPrefix) -> Iterator[Gap]:
        """Yield a gap for each unread package that may bring the CUDA libraries that a wheel needs."""
        facts, platform = self._facts, platform_of(self._facts)
        has_toolkit = any(stem(path) == "cudart" for path in prefix.binaries)
        from_wheels = [found for found in facts["frameworks"].values() if not is_conda(facts, found["wheel"])]
        lacking = {stem(name) for found in from_wheels for name in missing_libraries(found)}
        for package in unread:
            name = framework_of(package.name)
            brings_cuda = name in facts["frameworks"] and facts["frameworks"][name]["cuda_build"] is not False
            is_vague = declared.is_cuda(package.name) and not declared.libraries_of(package, platform)
            if is_vague and conda_family(package.name) == "cudnn":
                may_provide = "cudnn" in lacking
            else:
                may_provide = bool(lacking) and (is_vague or brings_cuda) and not has_toolkit
            if may_provide:
                facts["sources"]["cuda_libraries"] = "unknown"
                message = f"It is not known which CUDA libraries the conda package {_spec_of(package)} installs."
                yield Gap(code="conda-package", package=package.name, message=message, fix=_REACH_CHANNEL)


def _is_pytorchs(package: DeclaredConda) -> bool:
    """Return whether a pytorch package is PyTorch's own build, and not conda-forge's or Anaconda's."""
    if package.build.strip("*"):
        return bool(re.match(r"py\d\.?\d+_|\*", package.build))
    return package.channel in ("", "pytorch")


def _spec_of(package: DeclaredConda) -> str:
    return f"{package.name}={package.version}={package.build}".rstrip("=").replace("==", "=*=")
