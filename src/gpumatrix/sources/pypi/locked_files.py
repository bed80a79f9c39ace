"""Turns the files that a package index offers for a release into an entry for a lock file."""

from collections.abc import Sequence

from packaging.utils import parse_wheel_filename

from gpumatrix.errors import MachineError
from gpumatrix.model.distribution import Distribution
from gpumatrix.model.lock import Wheel
from gpumatrix.sources.pypi.uv import Pins, Resolver
from gpumatrix.sources.pypi.uv_messages import Unsatisfiable
from gpumatrix.system.download import hash_and_size, remote_size


def locate_wheels(resolver: Resolver, pins: Pins) -> list[Distribution]:
    """Find the wheels of pinned releases on the index. Raise MachineError if the index no longer has one."""
    try:
        return resolver.locate(pins) if pins else []
    except Unsatisfiable as error:
        raise MachineError(
            f"the package index lacks a locked wheel: {error}",
            "Check the index's address. If the release was withdrawn, run `gpumatrix lock --upgrade`.",
        ) from error


def best_files(offered: Sequence[Distribution]) -> list[Distribution]:
    """Choose one file for each package, in the order of their names."""
    names = sorted({file.name for file in offered})
    return [best_file([file for file in offered if file.name == name]) for name in names]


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
