"""Questions put to a framework that has just been imported.

Each answer is yielded as soon as it is known, because the next question may kill the process.
"""

from __future__ import annotations

import ctypes
import importlib.util
import os
import platform
import re
import tempfile
from pathlib import Path
from typing import Any, Iterator

from ..common.facts import Loader
from ..common.linker import embedded_path, load_error, loaded_libraries, variable_entries
from ..common.names import cudnn_version, stem

LOADER_CHECKS = (
    "_ZN3tsl8internal9DsoLoader22TryDlopenCUDALibrariesEv",
    "_ZN15stream_executor8internal9DsoLoader22TryDlopenCUDALibrariesEv",
)
# What TensorFlow must open before it lists a GPU, and the macro that holds each one's suffix.
REQUIRED_BY_TENSORFLOW = {
    "cudart": "TF_CUDART_VERSION",
    "cublas": "TF_CUBLAS_VERSION",
    "cublasLt": "TF_CUBLAS_VERSION",
    "cufft": "TF_CUFFT_VERSION",
    "cusolver": "TF_CUSOLVER_VERSION",
    "cusparse": "TF_CUSPARSE_VERSION",
    "cudnn": "TF_CUDNN_VERSION",
}
TENSORFLOW_HEADERS = (
    "third_party/gpus/cuda/cuda_config.h",
    "external/local_config_cuda/cuda/cuda/cuda_config.h",
    "external/local_config_cuda/cuda/*/cuda/cuda_config.h",
    "third_party/gpus/cudnn/include/cudnn_version.h",
    "third_party/gpus/cudnn/cudnn_version.h",
    "external/cuda_cudnn/include/cudnn_version.h",
    "external/local_config_cuda/cuda/cudnn/include/cudnn_version.h",
)


def inspect_torch(torch: Any) -> Iterator[dict[str, Any]]:
    yield {"version": str(torch.__version__), "loaded": loaded_libraries()}
    cuda = torch.version.cuda
    yield {"cuda_build": bool(cuda), "cuda": cuda}
    if importlib.util.find_spec("numpy"):
        try:
            torch.from_numpy(torch.ones(2).numpy())
        except Exception as error:
            yield {"numpy_error": f"{type(error).__name__}: {error}"}
    if not cuda:
        return
    # The public get_arch_list() is empty without a GPU.
    yield architectures((torch._C._cuda_getArchFlags() or "").split())
    # torch opens this one, and cuSOLVER with it, only at its first solve on a GPU.
    linalg = Path(torch.__file__).parent / "lib" / "libtorch_cuda_linalg.so"
    failure = load_error(str(linalg)) if linalg.exists() else None
    loader: Loader = {"method": "own", "missing": {linalg.name: failure} if failure else {}}
    yield {"loader": loader, "loaded": loaded_libraries()}
    cudnn = getattr(torch._C, "_cudnn", None)
    if cudnn is not None:
        yield {"cudnn_compiled": ".".join(map(str, cudnn.getCompileVersion()))}
        yield {"cudnn_loaded": cudnn_version(cudnn.getVersionInt()), "loaded": loaded_libraries()}


def inspect_tensorflow(tf: Any) -> Iterator[dict[str, Any]]:
    yield {"version": str(tf.__version__), "loaded": loaded_libraries()}
    build = tf.sysconfig.get_build_info()
    yield {"cuda_build": bool(build.get("is_cuda_build"))}
    if not build.get("is_cuda_build"):
        return
    package = Path(tf.__file__).parent
    headers = [path for pattern in TENSORFLOW_HEADERS for path in (package / "include").glob(pattern)]
    macros = defines("\n".join(path.read_text(errors="replace") for path in headers))
    yield tensorflow_build(build, macros)

    library = package / "libtensorflow_framework.so.2"
    before, after = embedded_path(library)
    folders = [*before, *variable_entries("LD_LIBRARY_PATH"), *after]
    loader = _own_loader_check(library) or _search_path_check(macros, folders)
    yield {"loader": loader, "search_path": folders, "loaded": loaded_libraries()}
    for loaded in loaded_libraries():
        if stem(loaded["path"]) == "cudnn":
            version = ctypes.CDLL(loaded["path"]).cudnnGetVersion
            version.restype = ctypes.c_size_t
            yield {"cudnn_loaded": cudnn_version(version()), "loaded": loaded_libraries()}
            break


def architectures(flags: list[str]) -> dict[str, Any]:
    return {
        "cubins": [flag[3:] for flag in flags if flag.startswith("sm_")],
        "ptx": [flag[8:] for flag in flags if flag.startswith("compute_")],
    }


def defines(header: str) -> dict[str, str]:
    found = re.findall(r"^#define[ \t]+(\w+)[ \t]+(.+)$", header, re.MULTILINE)
    return {name: value.strip().strip('"') for name, value in found}


def tensorflow_build(build: dict[str, Any], macros: dict[str, str]) -> dict[str, Any]:
    """The headers come first: the build info gives only cuDNN's major, or no versions at all."""
    listed = [f"sm_{number}" for number in re.findall(r"\d+", macros.get("TF_CUDA_COMPUTE_CAPABILITIES", ""))]
    # The header does not mark PTX; every release that does say keeps it for its newest architecture.
    flags = build.get("cuda_compute_capabilities") or listed + [f"compute_{f[3:]}" for f in listed[-1:]]
    code = architectures(list(flags))
    cudnn = [macros[name] for name in ("CUDNN_MAJOR", "CUDNN_MINOR", "CUDNN_PATCHLEVEL") if name in macros]
    return {
        "cuda": build.get("cuda_version") or macros.get("TF_CUDA_VERSION"),
        "cudnn_compiled": ".".join(cudnn) or build.get("cudnn_version") or macros.get("TF_CUDNN_VERSION"),
        # TensorFlow's `compute_90` stands for the cubin as well.
        "cubins": list(dict.fromkeys(code["cubins"] + code["ptx"])),
        "ptx": code["ptx"],
    }


def required_by_tensorflow(macros: dict[str, str]) -> list[str]:
    return [f"lib{name}.so.{macros[key]}" for name, key in REQUIRED_BY_TENSORFLOW.items() if macros.get(key)]


def _own_loader_check(library: Path) -> Loader | None:
    """The private check that TensorFlow makes once it has seen a driver; None if it gives no answer."""
    # Its status comes back through a hidden pointer, which only x86-64 passes as a first argument.
    if platform.machine() != "x86_64" or not library.exists():
        return None
    handle = ctypes.CDLL(str(library))
    check = next((getattr(handle, name) for name in LOADER_CHECKS if hasattr(handle, name)), None)
    if check is None:
        return None
    status = (ctypes.c_size_t * 8)()
    with tempfile.TemporaryFile() as log:
        stderr = os.dup(2)
        os.dup2(log.fileno(), 2)
        check(status)
        os.dup2(stderr, 2)
        log.seek(0)
        text = log.read().decode(errors="replace")
    # Success is 0 or 1, by release; a failure is a pointer to its message.
    if status[0] in (0, 1):
        return {"method": "own", "missing": {}}
    missing = dict(re.findall(r"Could not load dynamic library '(.+?)'; dlerror: (.*?)(?:; LD_\w+:.*)?$", text, re.M))
    return {"method": "own", "missing": missing} if missing else None


def _search_path_check(macros: dict[str, str], folders: list[str]) -> Loader | None:
    names = required_by_tensorflow(macros)
    errors = {name: load_error(name, folders) for name in names}
    missing = {name: error for name, error in errors.items() if error}
    return {"method": "search-path", "missing": missing} if names else None
