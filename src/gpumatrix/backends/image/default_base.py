"""Chooses the base image of a row that names none."""

from dataclasses import dataclass

from gpumatrix.backends.image import debian

NO_COMPILER = "No base image with gcc could be had ({cause}), so Triton cannot compile in rows that name no `gcc`."


@dataclass(frozen=True)
class DefaultBase:
    """The official Python image, or the substitute that is built from Debian's packages."""

    python: str
    has_compiler: bool = False  # gcc and g++, with the headers of the C library and of Python

    @property
    def official(self) -> str:
        return f"python:{self.python}" if self.has_compiler else f"python:{self.python}-slim"

    @property
    def suffix(self) -> str:
        return "-gcc" if self.has_compiler else ""

    @property
    def tag(self) -> str:
        """Return the substitute's tag."""
        return self.python + self.suffix

    @property
    def debian_packages(self) -> tuple[str, ...]:
        """Return the packages that the substitute needs besides Python. conda-forge's Python has its own headers."""
        headers = ("libpython3-dev",) if debian.has_python(self.python) else ()
        return ("g++", *headers) if self.has_compiler else ()
