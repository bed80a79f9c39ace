"""Facts that lie deep in a framework's binaries. Those of known wheels ship with the package, by the wheel's hash."""

import shutil
import tempfile
import zipfile
from functools import cache
from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from gpumatrix.conformance.common.linker import embedded_path
from gpumatrix.system.remote_zip import open_member

SHIPPED_FILE = Path(__file__).with_name("binaries.json")
_LOADER = "tensorflow/libtensorflow_framework.so.2"
# An extension of each framework that uses NumPy's C interface. Later TensorFlows lack this one, and cap NumPy.
_NUMPY_USERS = {
    "torch": "torch/lib/libtorch_python.so",
    "tensorflow": "tensorflow/python/framework/fast_tensor_util.so",
}


class Binaries(BaseModel):
    file: str
    search_path: list[str] = []  # folders under site-packages in which TensorFlow looks for CUDA's libraries
    numpy_1_only: bool = False


BY_HASH = TypeAdapter(dict[str, Binaries])


@cache
def shipped() -> dict[str, Binaries]:
    return BY_HASH.validate_json(SHIPPED_FILE.read_bytes())


def read_binaries(archive: zipfile.ZipFile, framework: str, file: str) -> Binaries:
    with open_member(archive, _NUMPY_USERS[framework]) as member:
        extension = member.read()
    # NumPy 2 moved the module that its headers import.
    numpy_1_only = b"numpy.core._multiarray_umath" in extension and b"numpy._core._multiarray_umath" not in extension
    return Binaries(file=file, search_path=_search_path(archive), numpy_1_only=numpy_1_only)


def _search_path(archive: zipfile.ZipFile) -> list[str]:
    with tempfile.NamedTemporaryFile(prefix="gpumatrix-") as copy, open_member(archive, _LOADER) as member:
        shutil.copyfileobj(member, copy, 1 << 20)
        copy.flush()
        before, after = embedded_path(Path(copy.name), origin="tensorflow")
    # The rest lead out of the environment, or into the tree in which it was built.
    return sorted(
        {folder for folder in before + after if not folder.startswith(("..", "/")) and "_solib" not in folder}
    )
