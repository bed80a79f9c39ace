"""Describes a base image from its name and tag alone, as far as its vendor documents them."""

import re
from dataclasses import replace
from typing import Any

from gpumatrix.conformance.common.names import numbers
from gpumatrix.frameworks import FRAMEWORKS, WITH_BUILDS
from gpumatrix.model.conda import CONDA_FORGE
from gpumatrix.model.image import DEFAULT_PATH, BaseImage, ImageName, ImagePackage, ImagePython
from gpumatrix.model.result import Build
from gpumatrix.model.source_build import ABSENT, Compilers
from gpumatrix.model.versions import build_of_cuda, minor_release, released_pythons
from gpumatrix.nvidia import toolkit
from gpumatrix.nvidia.toolkit import DEFAULT_FOLDERS, TOOLKIT_FOLDER, toolkit_libraries
from gpumatrix.sources.images.table import (
    cuda_release,
    cuda_requirement,
    distribution_gcc,
    distribution_python,
    reached,
    table,
)

CUDA_TAG = re.compile(
    r"(?P<cuda>\d+\.\d(\.\d+)?)(-(?P<cudnn>cudnn\d*))?(-(?P<kind>base|runtime|devel))?(?P<os>-[\w.]+)?"
)
PYTORCH_TAG = re.compile(
    r"(?P<torch>\d\.\d+(\.\d+)?)-cuda(?P<cuda>\d+\.\d)-cudnn(?P<cudnn>[\d.]+)-(?P<kind>runtime|devel)"
)
TENSORFLOW_TAG = re.compile(r"(?P<release>[12]\.\d+\.\d+(\.post\d)?)(?P<gpu>-gpu)?(?P<py3>-py3)?(?P<rest>-jupyter)?")
NGC_TAG = re.compile(r"(?P<month>\d\d\.\d\d)(-(?P<variant>tf[12]))?-py3")
_CONDA = "/opt/conda"
_PARTLY_CHECKED = "NVIDIA's release notes (for CUDA) and gpumatrix's table"
_UNCHECKED = "gpumatrix's table (not compared with the vendor's notes)"
_LIBRARIES = {"base": ("cudart",), "runtime": toolkit.RUNTIME, "devel": toolkit.TOOLKIT}
_NGC_WITH_NUMPY_2, _NGC_WITHOUT_CONDA = "25.01", "22.11"
_TENSORFLOW = "tensorflow"
_NO_COMPILERS = Compilers(ABSENT, ABSENT, has_python_h=False)


def describe_tag(reference: str) -> BaseImage:
    """Return what an image holds according to its vendor. Its `source` is "unknown" if no statement is known."""
    name = ImageName.parse(reference)
    image = BaseImage(reference=reference, source="vendor", library_folders=DEFAULT_FOLDERS)
    described = name and _described(_on(image, name.tag).changed(compilers=_NO_COMPILERS), name)
    return described or BaseImage(reference=reference, source="unknown")


def _on(image: BaseImage, system: str) -> BaseImage:
    """Add what the packages of a distribution, such as ubuntu22.04, would install."""
    return image.changed(distribution_python=distribution_python(system), distribution_gcc=distribution_gcc(system))


def _with_compilers(image: BaseImage, **changes: Any) -> BaseImage:
    return image.changed(compilers=replace(image.compilers, **changes))


def _described(image: BaseImage, name: ImageName) -> BaseImage | None:
    if name.is_from("nvidia/cuda", "nvidia/cudagl"):
        return _cuda(image, name.tag)
    if name.is_from("pytorch/pytorch"):
        return _pytorch(image, name.tag)
    if name.is_from("tensorflow/tensorflow"):
        return _tensorflow(image, name.tag)
    if name.is_from("nvidia/pytorch", "nvidia/tensorflow"):
        return _ngc(image, name.tag, WITH_BUILDS if name.is_from("nvidia/pytorch") else _TENSORFLOW)
    return _plain(image, name) if "alpine" not in name.tag and "windows" not in name.tag else None


def _plain(image: BaseImage, name: ImageName) -> BaseImage | None:
    """Describe an image that has no CUDA and no framework."""
    if name.official_name == "python" or (name.is_from("astral-sh/uv") and name.tag.startswith("python3")):
        version = re.match(r"(?:python)?(\d\.\d+)", name.tag)
        python = ImagePython(prefix="/usr/local", version=version[1] if version else released_pythons()[0])
        return _with_compilers(
            image.changed(pythons=(python,)), gcc=ABSENT if "slim" in name.tag else image.distribution_gcc
        )
    if name.official_name in ("ubuntu", "debian", "rockylinux", "almalinux", "centos", "buildpack-deps", "scratch"):
        image = _on(image, f"{name.official_name}{name.tag}")
        has_gcc = name.official_name == "buildpack-deps" and not name.tag.endswith(("curl", "scm"))
        return _with_compilers(image, gcc=image.distribution_gcc if has_gcc else ABSENT)
    if name.is_from("mambaorg/micromamba") and "cuda" not in name.tag:
        variables = {**image.variables, "MAMBA_ROOT_PREFIX": _CONDA, "MAMBA_USER": "mambauser"}
        # Its entry point activates the base environment.
        return image.changed(
            variables=variables | {"PATH": f"{_CONDA}/bin:{DEFAULT_PATH}"}, conda_root=_CONDA, workdir="/tmp"
        )
    if name.is_from("continuumio/miniconda3", "condaforge/miniforge3", "condaforge/mambaforge"):
        image = _with_conda(image, ImagePython(prefix=_CONDA, version=None, is_conda=True))
        return image.changed(conda_channel=CONDA_FORGE) if "forge" in name.repository else image
    return None


def _with_conda(image: BaseImage, python: ImagePython) -> BaseImage:
    variables = {**image.variables, "PATH": f"{_CONDA}/bin:{image.variables['PATH']}"}
    links = {f"{_CONDA}/bin/conda": f"{_CONDA}/bin/python"}
    return image.changed(pythons=(python,), variables=variables, conda_root=_CONDA, links=links)


def _with_cuda(image: BaseImage, cuda: str, kind: str, cudnn: str | None) -> BaseImage:
    """Add what one of the nvidia/cuda images has."""
    libraries = toolkit_libraries(cuda, _LIBRARIES[kind]) | (toolkit.NCCL_LIBRARY if kind != "base" else {})
    variables = {
        "PATH": f"/usr/local/nvidia/bin:/usr/local/cuda/bin:{DEFAULT_PATH}",
        "CUDA_VERSION": cuda,
        "NVIDIA_REQUIRE_CUDA": cuda_requirement(cuda),
    }
    has_cudnn = f"and cuDNN {cudnn}" if cudnn else "and no cuDNN"
    if kind == "devel":
        image = _with_compilers(image, nvcc=minor_release(cuda), gcc=image.distribution_gcc)
    return image.changed(
        variables=variables,
        libraries=libraries | (toolkit.cudnn_library(cudnn) if cudnn else {}),
        library_folders=(TOOLKIT_FOLDER, *DEFAULT_FOLDERS),
        compat_cuda=cuda if numbers(cuda) >= (10,) else None,
        summary=f"only the runtime library of CUDA {cuda}" if kind == "base" else f"CUDA {cuda} {has_cudnn}",
    )


def _cuda(image: BaseImage, tag: str) -> BaseImage | None:
    if not (found := CUDA_TAG.fullmatch(tag)) or not toolkit.is_known_cuda(found["cuda"]):
        return None
    release, part = cuda_release(found["cuda"]), found["cudnn"]
    if release:
        cudnn = table()["cuda"][release].get("cudnn", {}).get(part)
    else:  # the tag names cuDNN's major version, or else it is the current one
        cudnn = part and (part.removeprefix("cudnn") or "9")
    if part and (not cudnn or found["kind"] == "base"):
        return None
    image = image.changed(vendor="NVIDIA's Dockerfiles" if release else "its tag")
    return _with_cuda(image, release or found["cuda"], found["kind"] or "devel", cudnn)


def _pytorch(image: BaseImage, tag: str) -> BaseImage | None:
    if not (found := PYTORCH_TAG.fullmatch(tag)) or not toolkit.is_known_cuda(found["cuda"]):
        return None
    release, cuda = found["torch"] + ".0" * (2 - found["torch"].count(".")), found["cuda"]
    if not (entries := reached(table()["pytorch"], release)):
        return None
    entry, systems = entries[-1], reached(table()["pytorch_systems"], release)
    image = image.changed(distribution_gcc=distribution_gcc(systems[-1]["system"]) if systems else "")
    image = _with_compilers(image, gcc=None, has_python_h=None)  # some runtime images have gcc, for Triton
    if found["kind"] == "devel":
        cuda = cuda_release(cuda) or cuda
        parts = table()["cuda"].get(cuda, {}).get("cudnn", {}) if entry.get("has_system_cudnn") else {}
        image = _with_cuda(image, cuda, "devel", parts.get(f"cudnn{numbers(found['cudnn'])[0]}"))
    names = ["torchvision", "numpy", *(["torchaudio"] if numbers(release) >= (2,) else [])]
    torch = ImagePackage(name=WITH_BUILDS, version=f"{release}+{build_of_cuda(cuda)}", is_from_index=True)
    companions = [ImagePackage(name=name, version="", is_from_index=True) for name in names]
    prefix = entry.get("prefix", _CONDA)
    python = ImagePython(
        prefix=prefix, version=entry["python"], is_conda=prefix == _CONDA, packages=(torch, *companions)
    )
    summary = f"torch {release} for CUDA {found['cuda']}, on Python {entry['python']}"
    image = image.changed(
        vendor="its tag and gpumatrix's table", summary=summary, workdir="/workspace", pythons=(python,)
    )
    return _with_conda(image, python) if python.is_conda else image.changed(distribution_python=python.version)


def _tensorflow(image: BaseImage, tag: str) -> BaseImage | None:
    found = TENSORFLOW_TAG.fullmatch(tag)
    entries = reached(table()["tensorflow"], found["release"]) if found else []
    is_python_2 = found and numbers(found["release"]) < (2, 2) and not found["py3"]
    if not (found and entries and entries[-1]) or is_python_2:
        return None
    entry, release = entries[-1], found["release"]
    if found["gpu"]:
        image = _with_cuda(image, entry["base"], "devel", entry["cudnn"])
    image = _on(image, entry["system"])
    # Its recipe installs build-essential, and parts of the toolkit that differ by release.
    image = image.changed(compilers=Compilers(None if found["gpu"] else ABSENT, image.distribution_gcc))
    wheel = FRAMEWORKS[_TENSORFLOW].wheel_name(release) if found["gpu"] else _TENSORFLOW
    package = ImagePackage(name=wheel, version=release, is_from_index=True)
    return image.changed(
        vendor="TensorFlow's Dockerfiles",
        summary=f"TensorFlow {release} on Python {entry['python']}, with {image.summary or 'no CUDA'}",
        pythons=(ImagePython(prefix="/usr", version=entry["python"], packages=(package,)),),
    )


def _ngc(image: BaseImage, tag: str, framework: str) -> BaseImage | None:
    found = NGC_TAG.fullmatch(tag)
    month = table()["ngc"]["months"].get(found["month"]) if found else None
    if not (
        found
        and month
        and (version := month.get(WITH_BUILDS if framework == WITH_BUILDS else found["variant"] or "tf1"))
    ):
        return None
    entry = {key: value for values in reached(table()["ngc"]["from"], found["month"]) for key, value in values.items()}
    cuda, cudnn, cubins = month["cuda"], month["cudnn"], tuple(map(str, entry["cubins"]))
    build = Build(version=version, cuda=cuda, cudnn_compiled=cudnn, cudnn_loaded=cudnn, cubins=cubins, ptx=cubins[-1:])
    is_for_numpy_1 = numbers(found["month"]) < numbers(_NGC_WITH_NUMPY_2)
    packages = [ImagePackage(name=framework, version=version, build=build, numpy_1_only=is_for_numpy_1)]
    if framework == WITH_BUILDS:
        packages.append(ImagePackage(name="torchvision", version=_torchvision_for(version)))
    if is_for_numpy_1:
        packages.append(ImagePackage(name="numpy", version="1.*", is_from_index=True))
    is_conda = framework == WITH_BUILDS and numbers(found["month"]) < numbers(_NGC_WITHOUT_CONDA)
    python = ImagePython(
        prefix=_CONDA if is_conda else "/usr", version=entry["python"], is_conda=is_conda, packages=tuple(packages)
    )
    image = _with_cuda(_with_compilers(_on(image, entry["system"]), has_python_h=True), cuda, "devel", cudnn)
    image = image.changed(
        vendor=_PARTLY_CHECKED if month.get("checked") else _UNCHECKED,
        summary=f"{framework} {version} on Python {python.version}, with {image.summary}",
        variables={**image.variables, "NVIDIA_REQUIRE_CUDA": "cuda>=9.0"},
        workdir="/workspace",
        pythons=(python,),
    )
    return _with_conda(image, python) if is_conda else image


def _torchvision_for(torch: str) -> str:
    """Return the preview of torchvision that NVIDIA builds with a torch: 0.9 goes with 1.8, and 0.18 with 2.3."""
    major, minor, *_ = numbers(torch)
    return f"0.{minor + (1 if major == 1 else 15)}.0a0"
