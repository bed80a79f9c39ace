"""NVIDIA's wheels, on which every framework stands."""

from collections.abc import Mapping

from gpumatrix.conformance.common.names import wheel_family

# The toolkit's libraries, which a row that names its CUDA always gets.
TOOLKIT_LIBRARIES = frozenset(
    "cublas cuda-cupti cuda-nvrtc cuda-runtime cufft curand cusolver cusparse nvjitlink".split()  # noqa: SIM905
)


def library_version(pins: Mapping[str, str], name: str) -> str | None:
    return next((version for package, version in pins.items() if wheel_family(package) == name), None)
