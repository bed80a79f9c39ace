"""What a wheel's file list and small text files say about it."""

import ast
import re
import zipfile
from fnmatch import fnmatchcase
from typing import Any

from pydantic import BaseModel

from gpumatrix.conformance.probe import inspection
from gpumatrix.conformance.probe.wheels import holds_code, pinned_cudnn
from gpumatrix.model.result import Build
from gpumatrix.system.remote_zip import read_text


class FrameworkContents(BaseModel):
    name: str
    build: Build | None  # None for a build without CUDA
    opens: list[str] = []  # libraries that it asks for by name


class WheelContents(BaseModel):
    files: dict[str, str]  # those that hold code, each with its checksum
    requires: list[str] = []
    framework: FrameworkContents | None = None


def read_contents(archive: zipfile.ZipFile, package: str) -> WheelContents:
    installed = {re.sub(r"^[^/]+\.data/(pure|plat)lib/", "", info.filename): info for info in archive.infolist()}
    files = {
        path: f"{info.CRC:x}-{info.file_size:x}"
        for path, info in installed.items()
        if holds_code(path) and not info.is_dir() and not path.partition("/")[0].endswith(".data")
    }
    if package not in ("torch", "tensorflow", "cuda-toolkit"):
        return WheelContents(files=files)
    metadata = next((name for name in installed if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)), "")
    headers = read_text(archive, metadata).partition("\n\n")[0]
    requires = [text.strip() for text in re.findall(r"^Requires-Dist:(.*)$", headers, re.MULTILINE)]
    reader = {"torch": _torch, "tensorflow": _tensorflow}.get(package)
    return WheelContents(files=files, requires=requires, framework=reader(archive, requires) if reader else None)


def _torch(archive: zipfile.ZipFile, requires: list[str]) -> FrameworkContents:
    cuda = re.search(r"^cuda\b[^=]*= *['\"]([\d.]+)", read_text(archive, "torch/version.py"), re.MULTILINE)
    if not cuda:
        return FrameworkContents(name="torch", build=None)
    flags = read_text(archive, "torch/include/ATen/cuda/CUDAConfig.h")
    # A pin can be newer than the cuDNN compiled in, but releases before 2.8 record nothing else.
    compiled = re.search(r'"CUDNN_VERSION", "([\d.]+)"', read_text(archive, "torch/include/caffe2/core/macros.h"))
    cudnn = compiled[1] if compiled else pinned_cudnn(requires)
    code = inspection.architectures(list(dict.fromkeys(re.findall(r"code=((?:sm|compute)_\d+[af]?)", flags))))
    opens = [f"libcudnn.so.{cudnn.partition('.')[0]}"] if cudnn and pinned_cudnn(requires) else []
    return FrameworkContents(name="torch", build=Build(cuda=cuda[1], cudnn_compiled=cudnn, **code), opens=opens)


def _tensorflow(archive: zipfile.ZipFile, requires: list[str]) -> FrameworkContents:
    info = _build_info(read_text(archive, "tensorflow/python/platform/build_info.py"))
    if not info.get("is_cuda_build"):
        return FrameworkContents(name="tensorflow", build=None)
    headers = [
        name
        for pattern in inspection.TENSORFLOW_HEADERS
        for name in archive.namelist()
        if fnmatchcase(name, f"tensorflow/include/{pattern}")
    ]
    macros = inspection.defines("\n".join(read_text(archive, name) for name in headers))
    build = inspection.tensorflow_build(info, macros)
    if (pin := pinned_cudnn(requires)) and build["cudnn_compiled"] == pin.partition(".")[0]:
        build["cudnn_compiled"] = pin
    return FrameworkContents(name="tensorflow", build=Build(**build), opens=inspection.required_by_tensorflow(macros))


def _build_info(source: str) -> dict[str, Any]:
    """Parsed and never run."""
    literal = re.search(r"^build_info = (?:collections\.OrderedDict)?(.+)", source, re.MULTILINE | re.DOTALL)
    return dict(ast.literal_eval(literal[1].strip())) if literal else {}
