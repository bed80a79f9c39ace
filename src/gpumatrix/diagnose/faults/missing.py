"""Libraries and tools that a framework cannot find."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from gpumatrix.conformance.common.facts import Facts
from gpumatrix.conformance.common.names import file_name, folder_of, library_family, numbers, wheel_family
from gpumatrix.conformance.probe import rules
from gpumatrix.diagnose.faults.collisions import colliding_families
from gpumatrix.diagnose.faults.fault import Fault, RowChange, fault, listed, on_gpu, titled
from gpumatrix.diagnose.remedy import Remedy, add_to_row, row_list
from gpumatrix.diagnose.requirements import cuda_needs, pinned

# Debian's packages for the system libraries that slim images tend to lack.
SYSTEM_PACKAGES = {
    "libatomic.so.1": "libatomic1",
    "libgomp.so.1": "libgomp1",
    "libstdc++.so.6": "libstdc++6",
    "libz.so.1": "zlib1g",
}


@dataclass
class Cure:
    reinstall: list[str] = field(default_factory=list)
    install: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    system: list[str] = field(default_factory=list)
    evidence: list[str] = field(default_factory=list)


def find(facts: Facts, remedy: Remedy) -> Iterator[Fault]:
    lacking = {name: missing for name in facts["frameworks"] if (missing := _unexplained(facts, name))}
    lost = {
        file["path"]: file["wheel"]
        for file in rules.absent_libraries(facts)
        if wheel_family(file["wheel"]) not in colliding_families(facts)
    }
    cure = Cure(reinstall=list(lost.values()))
    cure.evidence += [f"{pinned(facts, wheel)} lists {path}, which is gone" for path, wheel in lost.items()]
    for name, libraries in lacking.items():
        for library in libraries:
            _plan(facts, remedy, name, library, cure)
    if lacking:
        stopped = [name for name in lacking if facts["frameworks"][name]["failure"]]
        message = " ".join(
            f"{titled(facts, name)} cannot load {listed(libraries)}, so it "
            + ("cannot be imported." if name in stopped else "would not work on any GPU.")
            for name, libraries in lacking.items()
        )
        blocks = on_gpu(lacking) + stopped
        yield fault("library-not-found", message, _fix(remedy, cure), cure.evidence, blocks, _change(remedy, cure))
    elif lost:
        message = f"The files of {listed(lost.values())} are incomplete: no {listed(map(file_name, lost))}."
        yield fault("library-not-found", message, _fix(remedy, cure), cure.evidence, on_gpu(facts["frameworks"]))
    yield from _unusable_tools(facts, remedy)


def _unexplained(facts: Facts, name: str) -> list[str]:
    framework = facts["frameworks"][name]
    missing = [] if framework["works_with_wheels_first"] else rules.missing_libraries(framework)
    return [library for library in missing if library_family(library) not in colliding_families(facts)]


def _plan(facts: Facts, remedy: Remedy, name: str, library: str, cure: Cure) -> None:
    copy = next((file for file in facts["libraries"] if file_name(file["path"]) == library), None)
    family = library_family(library)
    if copy and copy["present"]:
        cure.evidence.append(f"{copy['path']} exists, but is outside {titled(facts, name)}'s search path")
        cure.folders.append(folder_of(copy["path"]))
    elif copy:
        cure.evidence.append(f"{pinned(facts, copy['wheel'])} lists {copy['path']}, which is gone")
        cure.reinstall.append(copy["wheel"])
        _make_findable(facts, name, folder_of(copy["path"]), cure)
    elif family:
        cure.evidence.append(f"no installed wheel holds {library}")
        cure.install += _wheels_to_install(facts, name, family, library)
        _make_findable(facts, name, f"{remedy.site_packages}/nvidia/{family.replace('-', '_')}/lib", cure)
    else:
        cure.evidence.append(f"{library} is in no wheel, and the system lacks it")
        cure.system.append(library)


def _make_findable(facts: Facts, name: str, folder: str, cure: Cure) -> None:
    """Some TensorFlow releases do not look in the folders of their own wheels."""
    framework = facts["frameworks"][name]
    if name == "tensorflow" and framework["loader"] and folder not in framework["search_path"]:
        cure.folders.append(folder)


def _wheels_to_install(facts: Facts, name: str, family: str, library: str) -> list[str]:
    """With every other NVIDIA wheel that is absent, since the linker stops at the first."""
    framework, needs = facts["frameworks"][name], cuda_needs(facts, name)
    # Wheels whose names differ only in `-cu12` share a folder, so a second would collide with the first.
    taken = {re.sub(r"\d+$", "", wheel) for wheel in facts["wheels"]}
    absent = [str(need) for need in needs.values() if re.sub(r"\d+$", "", need.name) not in taken]
    if family in needs:
        return [str(needs[family]), *absent]
    if name == "torch" and framework["wheel"]:
        # A dependency of a dependency, which installing torch again brings back.
        return [pinned(facts, framework["wheel"]), *absent]
    major = numbers(framework["cuda"] or "12")[0]
    suffix = f"-cu{major}" if major < 13 or family in ("cudnn", "nccl") else ""
    return [f"nvidia-{family}{suffix}=={numbers(library.partition('.so.')[2] or str(major))[0]}.*", *absent]


def _change(remedy: Remedy, cure: Cure) -> RowChange:
    env = {"LD_LIBRARY_PATH": remedy.row_library_path(sorted(set(cure.folders)))} if cure.folders else {}
    return RowChange(packages=tuple(dict.fromkeys(cure.install)), env=env)


def _fix(remedy: Remedy, cure: Cure) -> str:
    folders = sorted(set(cure.folders))
    known = [SYSTEM_PACKAGES[library] for library in cure.system if library in SYSTEM_PACKAGES]
    unknown = [library for library in cure.system if library not in SYSTEM_PACKAGES]
    entries = [
        row_list("packages", cure.install) if cure.install else "",
        remedy.row_search_first(folders) if folders else "",
    ]
    if any(entries):
        row = add_to_row(*entries)
    elif cure.system:
        row = f"Give the row a base image that has {listed(cure.system)}"
    else:
        row = f"Choose other versions of {listed(cure.reinstall)} with the row's overrides"
    return remedy.choose(
        remedy.reinstall(cure.reinstall),
        remedy.install(cure.install),
        remedy.search_first(folders),
        f"sudo apt-get install {' '.join(known)}" if known else "",
        f"apt-file search {unknown[0]}  # then install the package that it names" if unknown else "",
        row=row,
    )


def _unusable_tools(facts: Facts, remedy: Remedy) -> Iterator[Fault]:
    tools = {name: tool for name, tool in facts["xla_tools"].items() if tool["error"]}
    tensorflow = facts["frameworks"].get("tensorflow")
    if not tools or not tensorflow or not tensorflow["cuda_build"] or "cuda-nvcc" in colliding_families(facts):
        return
    wheels = [tool["wheel"] for tool in tools.values() if tool["wheel"]]
    nvcc = cuda_needs(facts, "tensorflow").get("cuda-nvcc") or "nvidia-cuda-nvcc-cu12"
    data_folder = f"--xla_gpu_cuda_data_dir={remedy.site_packages}/nvidia/cuda_nvcc"
    commands = (
        [remedy.reinstall(wheels)] if wheels else [remedy.install([nvcc]), remedy.export("XLA_FLAGS", data_folder)]
    )
    yield fault(
        "library-not-found",
        f"{titled(facts, 'tensorflow')} has no usable {listed(tools)}, so XLA could not compile for a GPU.",
        remedy.choose(*commands, row=add_to_row(row_list("overrides" if wheels else "packages", [nvcc]))),
        [f"{tool['path']} {tool['error']}" for tool in tools.values()],
        on_gpu(["tensorflow"]),
    )
