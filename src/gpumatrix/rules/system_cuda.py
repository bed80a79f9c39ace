"""Says which CUDA and cuDNN a framework needs from outside its own package, and how to get them without root."""

from collections.abc import Sequence

from gpumatrix.conformance.common.facts import Inventory
from gpumatrix.conformance.common.names import CONDA_FAMILIES, file_name, folder_of, library_family, numbers, stem
from gpumatrix.conformance.fact_checks import conditions
from gpumatrix.frameworks.from_conda import FIRST_SPLIT_CUDA
from gpumatrix.frameworks.nvidia import wheel_for
from gpumatrix.inventory.builds import facts_of_build
from gpumatrix.inventory.requirements import cuda_needs
from gpumatrix.model.change import Change, CondaInstall, CondaInstallApart, Install, PrependLibraryPath, Step
from gpumatrix.model.message import Message
from gpumatrix.model.result import Build
from gpumatrix.model.versions import major, minor_release
from gpumatrix.rules.fault import listed, titled
from gpumatrix.rules.fixes import ANY_CONDA, folder_beside, library_path_edit, site_packages

# From here on NVIDIA's wheels have every library under the name that a build asks for. CUDA 11.0 had libcusolver.so.10.
_FIRST_CUDA_IN_WHEELS = (11, 1)
# conda-forge has each minor release of cuDNN in this range. The wheels for CUDA 11 that follow it have every library.
_CUDNN_IN_CONDA, _FIRST_CUDNN_IN_WHEELS = ((7, 6), (8, 5)), "8.6"
# The wheels to install are chosen by these names. For an earlier CUDA, one conda package has them all.
_CUDA_11_LIBRARIES = tuple(
    f"lib{name}"
    for name in ("cudart.so.11.0", "cublas.so.11", "cufft.so.10", "curand.so.10", "cusolver.so.11", "cusparse.so.11")
)

MESSAGES = (
    Message(
        "library-not-found",
        "Ignore above cudart dlerror if you do not have a GPU set up",
        None,  # TensorFlow up to 2.10
        "This TensorFlow uses the system's CUDA and cuDNN. With conda's, put the environment's lib on LD_LIBRARY_PATH.",
    ),
    Message("library-not-found", "Skipping registering GPU devices", None),
    Message("library-not-found", "Could not dlopen library", None),  # TensorFlow 1.14
)


def needs_no_wheels(facts: Inventory, name: str) -> bool:
    """Return whether a framework gets CUDA from conda or the system, because it requires none of NVIDIA's wheels."""
    return conditions.is_conda(facts, facts["frameworks"][name]["wheel"]) or not cuda_needs(facts, name)


def describe_need(facts: Inventory, name: str) -> str:
    """Return a clause such as `TensorFlow 2.10.1 needs CUDA 11.2 or a later 11.x and cuDNN 8.1 or a later 8.x`."""
    cuda, cudnn = needed_versions(facts, name)
    # Before CUDA 11, the libraries of one minor release could not replace those of another.
    needs = [f"CUDA {_or_later(cuda) if numbers(cuda) >= (11,) else cuda}".strip()]
    if cudnn:
        needs.append(f"cuDNN {_or_later(cudnn)}")
    return f"{titled(facts, name)} needs {', and '.join(needs)}"


def needed_versions(facts: Inventory, name: str) -> tuple[str, str]:
    """Return the CUDA and the cuDNN that a framework was built for. Each is empty if it is not known.

    A framework that cannot be imported does not say, so the names of its missing libraries are used.
    """
    framework = facts["frameworks"][name]
    suffixes = {stem(library): library.partition(".so.")[2] for library in conditions.missing_libraries(framework)}
    cuda = framework["cuda"] or suffixes.get("cudart") or suffixes.get("cublas") or ""
    if not framework["cuda"] and cuda == "11.0" and suffixes.get("cusolver") != "10":
        cuda = "11.8"  # every CUDA 11 has libcudart.so.11.0
    return minor_release(cuda), minor_release(framework["cudnn_compiled"] or suffixes.get("cudnn", ""))


def conda_specs(facts: Inventory, name: str, libraries: Sequence[str] = ()) -> tuple[str, ...]:
    """Return the conda packages that hold these `libraries` for a framework, or by default all that it lacks."""
    cuda, cudnn = needed_versions(facts, name)
    libraries = libraries or conditions.missing_libraries(facts["frameworks"][name])
    families = set(map(library_family, libraries))
    specs = [f"cudatoolkit={cuda}"] if cuda else []
    if numbers(cuda) >= FIRST_SPLIT_CUDA:
        packages = (package for package, family in CONDA_FAMILIES.items() if family in families - {"cudnn"})
        specs = [f"cuda-version={cuda}", *(package for package in packages if package != "cudatoolkit")]
    if cudnn and ("cudnn" in families or not libraries):
        first, after = _CUDNN_IN_CONDA
        is_exact = first <= numbers(cudnn) < after or "." not in cudnn
        specs.append(f"cudnn={cudnn}" if is_exact else f"cudnn>={cudnn},<{numbers(cudnn)[0] + 1}")
    return tuple(specs)


def unsearched(facts: Inventory, libraries: Sequence[str]) -> dict[str, list[str]]:
    """Map each folder that has some of these missing libraries to those that it has. conda's lib folder is first."""
    of_conda = (file for file in facts["libraries"] if file["present"] and conditions.is_conda(facts, file["wheel"]))
    folders: dict[str, list[str]] = {}
    for path in dict.fromkeys(
        [*sorted((file["path"] for file in of_conda), key=len), *facts.get("unsearched_copies", ())]
    ):
        if file_name(path) in libraries:
            folders.setdefault(folder_of(path), []).append(file_name(path))
    return folders


def describe_copies(facts: Inventory, name: str, libraries: Sequence[str]) -> list[str]:
    """Return a line for each folder that has some of these libraries, and that the framework does not search."""
    return [
        f"{folder} has {'all of them' if len(found) == len(libraries) > 1 else listed(found)}, but is outside"
        f" {titled(facts, name)}'s search path"
        for folder, found in unsearched(facts, libraries).items()
        if "/targets/" not in folder  # conda links these files into its lib folder
    ]


def provide(facts: Inventory, name: str, libraries: Sequence[str]) -> Change:
    """Return the fix that lets a framework find these CUDA libraries. It uses copies that are there, if it can."""
    copies, folders, absent = unsearched(facts, libraries), [], []
    cudnn = [library for library in libraries if library_family(library) == "cudnn"]
    # Toolkits of different releases share some file names, so one folder must have all of the toolkit's libraries.
    for group in filter(None, ([library for library in libraries if library not in cudnn], cudnn)):
        complete = [folder for folder, found in copies.items() if {*group} <= {*found}]
        folders += complete[:1]
        absent += [] if complete else group
    return install(facts, name, absent, folders) if absent else _with_path(facts, name, Change(), folders)


def install(facts: Inventory, name: str, libraries: Sequence[str], folders: Sequence[str] = ()) -> Change:
    """Return the fix that installs these CUDA libraries with no root, and adds them and `folders` to the path."""
    cuda, cudnn = needed_versions(facts, name)
    if not cuda:
        return Change(advice=f"Install the CUDA toolkit and the cuDNN that {titled(facts, name)} was built with")
    versions = {key: version for key, version in (("cuda", cuda), ("cudnn", cudnn)) if version}
    specs = conda_specs(facts, name, libraries)
    # A framework from conda needs the environment's CUDA to stay as it is.
    others = (found for other, found in facts["frameworks"].items() if other != name and found["cuda_build"])
    if "conda" in facts and not any(conditions.is_conda(facts, found["wheel"]) for found in others):
        change = Change((CondaInstall(specs),), versions=versions)
        return _with_path(facts, name, change, [f"{facts['conda']['prefix']}/lib", *folders])
    if has_wheels(cuda):
        wheels = dict(_wheel_for(library, cuda, cudnn) for library in libraries)
        change = Change((Install(tuple(wheels)),), require=tuple(wheels))
        return _with_path(facts, name, change, [*(f"{site_packages(facts)}/{x}" for x in wheels.values()), *folders])
    prefix = folder_beside(facts, f"cuda-{cuda}-libraries")
    return Change(
        (CondaInstallApart(prefix, specs), PrependLibraryPath((f"{prefix}/lib", *folders))),
        versions=versions,
        advice=f"Install {listed(specs)} from conda-forge, and put that prefix's lib folder on LD_LIBRARY_PATH",
        remark="" if "conda" in facts else ANY_CONDA,
    )


def for_build(facts: Inventory, name: str, build: Build) -> Change:
    """Return the fix that installs the CUDA and cuDNN which another release of a framework would need."""
    after: Inventory = {**facts, "frameworks": {**facts["frameworks"], name: facts_of_build(build)}}
    after["frameworks"][name]["wheel"] = facts["frameworks"][name]["wheel"]
    return install(after, name, [*_CUDA_11_LIBRARIES, f"libcudnn.so.{major(build.cudnn_compiled or '8')}"])


def has_wheels(cuda: str) -> bool:
    """Return whether NVIDIA's wheels can serve a framework that was built with this CUDA release."""
    return numbers(cuda) >= _FIRST_CUDA_IN_WHEELS or cuda == "11"


def _wheel_for(library: str, cuda: str, cudnn: str) -> tuple[str, str]:
    requirement, folder = wheel_for(library, int(major(cuda)))
    if library_family(library) == "cudnn" and major(cuda) == "11" and major(cudnn) == "8":
        # The nearest release, because the last of cuDNN 8 has dropped the oldest GPUs.
        requirement = f"nvidia-cudnn-cu11=={max(cudnn, _FIRST_CUDNN_IN_WHEELS, key=numbers)}.*"
    return requirement, folder


def _with_path(facts: Inventory, name: str, change: Change, folders: Sequence[str]) -> Change:
    """Return `change` followed by a step that adds to the library path the `folders` that the framework lacks."""
    framework = facts["frameworks"][name]
    searched = {*framework["search_path"], *facts["python"]["library_path"]}
    if "conda" in facts and conditions.is_conda(facts, framework["wheel"]):
        searched.add(f"{facts['conda']['prefix']}/lib")
    added = tuple(folder for folder in dict.fromkeys(folders) if folder not in searched)
    steps: tuple[Step, ...] = (PrependLibraryPath(added),)
    return change.then(Change(steps, env=library_path_edit(facts, added))) if added else change


def _or_later(version: str) -> str:
    return f"{version} or a later {major(version)}.x" if "." in version else version
