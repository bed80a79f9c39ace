"""Helpers for version numbers of Python and CUDA."""

from datetime import date, timedelta

from packaging.version import Version

from gpumatrix.conformance.common.names import numbers

_OLDEST_PYTHON_MINOR = 6
_OLDEST_USUAL_MINOR = 8  # gpumatrix chooses an earlier Python only where nothing else will do
OLDEST_RUN_PYTHON = "3.7"  # rows for an earlier Python are predicted only

FAR_APART = timedelta(days=2 * 365)  # releases that are further apart were not made to work together


def python_minors() -> range:
    """Return the minor versions of Python 3 that gpumatrix supports, including those still in preview."""
    # Python 3.N comes out in the year 2011 + N, and its previews the year before.
    return range(_OLDEST_PYTHON_MINOR, date.today().year - 2009)


def released_pythons() -> list[str]:
    """List the released minor versions of Python from 3.8, newest first. A new version comes out each October."""
    today = date.today()
    newest = today.year - 2011 - (today.month < 11)
    return [f"3.{minor}" for minor in range(newest, _OLDEST_USUAL_MINOR - 1, -1)]


def pythons_nearest(python: str) -> list[str]:
    """List the supported minor versions of Python, nearest to `python` first. From 3.8 on, earlier ones come last."""
    wanted = int(python.partition(".")[2])
    oldest = min(wanted, _OLDEST_USUAL_MINOR)
    return [f"3.{minor}" for minor in sorted(python_minors(), key=lambda minor: (minor < oldest, abs(minor - wanted)))]


def cuda_of_build(build: str) -> str:
    """Return the CUDA version of a build label, such as 12.8 for `cu128`."""
    return f"{build[2:-1]}.{build[-1]}"


def major(version: str) -> str:
    return version.split(".")[0]


def minor_release(version: str) -> str:
    return ".".join(version.split(".")[:2])


def has_prefix(version: str | None, prefix: str | None) -> bool:
    """Return whether a version starts with the whole components of `prefix`: 2.1 matches 2.1.0, but not 2.10."""
    if version is None or prefix is None:
        return version == prefix
    return f"{version}.".startswith(f"{prefix}.")


def may_be_same(first: str, second: str) -> bool:
    """Return whether two versions, of which either may be a prefix, can name the same release."""
    return has_prefix(first, second) or has_prefix(second, first)


def is_before(version: str, limit: str) -> bool:
    """Return whether every release that `version` stands for precedes `limit`. 1.12 precedes 1.13, and 1 does not."""
    return numbers(version) < numbers(limit)[: len(numbers(version))]


def build_of_cuda(cuda: str) -> str:
    """Return the build label of a CUDA version, such as `cu128` for 12.8."""
    return "cu" + minor_release(cuda).replace(".", "")


def series_of(version: str) -> tuple[int, ...]:
    """Return the numbers that a release shares with its patch releases, such as (4, 53) for 4.53.3."""
    release = Version(version)
    return (*release.release, 0, 0)[: 3 if release < Version("0.1") else 2]


def next_series(version: str) -> str:
    """Return the first version after a release's patch releases, such as 4.54 for 4.53.3."""
    *start, last = series_of(version)
    return ".".join(map(str, (*start, last + 1)))
