"""Turns the files that a package index offers for a release into an entry for a lock file."""

from collections.abc import Sequence

from packaging.utils import parse_wheel_filename

from gpumatrix.model.distribution import Distribution
from gpumatrix.model.lock import Wheel
from gpumatrix.system.download import hash_and_size, remote_size


def best_file(wheels: Sequence[Distribution]) -> Distribution:
    """Choose among a release's wheels: prefer a compiled one, then one for this exact Python, then the latest build."""

    def rank(wheel: Distribution) -> tuple[bool, bool, object, str]:
        _, _, build, tags = parse_wheel_filename(wheel.file or "")
        is_compiled = any(tag.platform != "any" for tag in tags)
        return is_compiled, any(tag.abi.startswith("cp") for tag in tags), build, wheel.file or ""

    return wheels[0] if len(wheels) == 1 else max(wheels, key=rank)  # a source distribution is offered alone


def locked_wheel(wheel: Distribution) -> Wheel:
    """Convert a wheel on an index to an entry for a lock file. Download it if the index gives no hash or size."""
    assert wheel.file
    assert wheel.address
    sha256, size = wheel.sha256, wheel.size or remote_size(wheel.address)
    if not sha256 or not size:  # a plain folder of links gives neither
        sha256, size = hash_and_size(wheel.address)
    return Wheel(name=wheel.name, version=wheel.version, file=wheel.file, sha256=sha256, size=size)
