"""Runs uv to find compatible versions of a matrix row's packages, and the URLs of their wheels."""

import re
import sys
import tempfile
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from gpumatrix.digests import digest_of
from gpumatrix.errors import NETWORK_ADVICE, MachineError
from gpumatrix.frameworks import BUILD_INDEX, WITH_BUILDS
from gpumatrix.frameworks.builds import builds_address
from gpumatrix.model.distribution import Distribution
from gpumatrix.model.platforms import LINUX, NEWEST_PATCH, ROW_GLIBC, Platform
from gpumatrix.model.row import Indexes
from gpumatrix.sources.pypi.mirror import ON_BOTH, ask_until_complete, project_text
from gpumatrix.sources.pypi.uv_messages import UndatedIndex, Unsatisfiable, undated_file, unsatisfiable
from gpumatrix.system.documents import parse_toml
from gpumatrix.system.once import Once
from gpumatrix.system.secrets import redact
from gpumatrix.system.user_settings import combined, uv_files
from gpumatrix.system.uv import OFFLINE_ADVICE, is_offline, uv_environment
from gpumatrix.system.uv_process import folder_with, run_uv

Pins = dict[str, str]

# Settings that would make one row lock differently for different people.
_STEERING_VARIABLES = (
    "UV_CONSTRAINT",
    "UV_EXCLUDE",
    "UV_EXCLUDE_NEWER",
    "UV_NO_BINARY",
    "UV_NO_BINARY_PACKAGE",
    "UV_NO_CACHE",  # the offline shortcut would find nothing, and take that for a conflict
    "UV_NO_SOURCES",
    "UV_OVERRIDE",
    "UV_PRERELEASE",
    "UV_RESOLUTION",
    "UV_TORCH_BACKEND",
)
_LOCATIONS = "pylock.toml"


class Answers(Once[str]):
    """Caches uv's output during one gpumatrix command, because similar matrix rows repeat the same queries."""

    def __init__(self) -> None:
        super().__init__()
        self.fresh: set[str] = set()  # packages whose pages uv has just fetched


@dataclass(frozen=True)
class Resolver:
    """Runs uv for one Python, platform, cut-off date and PyTorch build."""

    python: str
    indexes: Indexes
    as_of: date | None = None
    torch_build: str | None = None
    platform: Platform = LINUX
    answers: Answers = field(default_factory=Answers, compare=False, repr=False)
    # The packages to take from a source distribution, with their requirements. uv is told these, and builds nothing.
    from_source: Mapping[str, tuple[str, ...]] = field(default_factory=dict, hash=False)
    glibc: int = ROW_GLIBC  # the newest glibc 2.x that a wheel may need

    @property
    def python_title(self) -> str:
        return f"Python {self.python}" if self.platform == LINUX else f"Python {self.python} for {self.platform.title}"

    def with_sdists(self, packages: Iterable[str]) -> "Resolver":
        """Return a resolver that takes these packages from source distributions, and assumes that they need nothing."""
        return replace(self, from_source={**self.from_source, **dict.fromkeys(sorted(packages), ())})

    def solve(
        self,
        requirements: Sequence[str],
        *,
        overrides: Sequence[str] = (),
        constraints: Sequence[str] = (),
        prefer: Mapping[str, str] | None = None,
        lowest: bool = False,
    ) -> Pins:
        """Resolve requirements to exact versions, or raise Unsatisfiable.

        With `lowest`, choose the oldest releases of the direct requirements, and the newest of their dependencies.
        """
        flags = ["--resolution", "lowest-direct"] if lowest else []
        return _pins(self._compile(requirements, "pins.txt", flags, overrides, prefer or {}, constraints))

    def install_into(self, folder: Path, pins: Mapping[str, str]) -> None:
        """Install exactly these releases into a folder, without their dependencies and without caching them."""
        command = ["pip", "install", "--no-deps", "--no-cache", "--target", str(folder), *self._flags()]
        project = project_text([f"{name}=={version}" for name, version in pins.items()], self._builds_address())
        with folder_with({"pyproject.toml": project}) as scratch:
            done = run_uv([*command, "--requirements=pyproject.toml", *_settings(scratch, {})], scratch, self._env())
        if done.exit_code:
            raise MachineError(f"the package index failed: {' '.join(redact(done.output).split())}", NETWORK_ADVICE)

    def version_of(self, requirement: str, *, lowest: bool = False) -> str | None:
        """Return the newest (or oldest) release that meets one requirement and has a wheel for this Python."""
        flags = ["--no-deps", "--resolution", "lowest" if lowest else "highest"]
        try:
            return next(iter(_pins(self._compile([requirement], "pins.txt", flags)).values()), None)
        except Unsatisfiable:
            return None

    def lists(self, package: str) -> bool:
        """Return whether the index has a page for a package, even one with no usable release."""
        try:
            return bool(self._compile([package], "pins.txt", ["--no-deps"]))
        except Unsatisfiable as error:
            return error.absent_package != package

    def has_wheels(self, requirements: Sequence[str]) -> bool:
        """Return whether all these requirements have wheels for this Python, ignoring their dependencies."""
        try:
            return bool(self._compile(requirements, "pins.txt", ["--no-deps"]))
        except Unsatisfiable:
            return False

    def resolves(self, requirement: str) -> bool:
        """Return whether a requirement and all its dependencies have wheels for this Python."""
        try:
            return bool(self.solve([requirement]))
        except Unsatisfiable:
            return False

    def locate(self, pins: Mapping[str, str]) -> list[Distribution]:
        """List the wheels of these releases for the Python and platform, or the sdist of a release that has none."""
        found = _files(self._listing(pins))
        # A lock that was made with no mirror holds the other index's file.
        for name in ON_BOTH.intersection(pins) if self._builds_address() else ():
            with suppress(Unsatisfiable, MachineError):
                found += _files(self._ask_uv([f"{name}=={pins[name]}"], _LOCATIONS, ["--no-deps"], [name], {}, None))
        return found

    def upload_date(self, name: str, version: str) -> date | None:
        """Return the day on which a release's wheel was uploaded, or None if the index lacks it or does not say."""
        with suppress(Unsatisfiable):
            (package,) = parse_toml(self._listing({name: version}))["packages"]
            times = [wheel["upload-time"] for wheel in package.get("wheels", []) if "upload-time" in wheel]
            return min(times).date() if times else None
        return None

    def _listing(self, pins: Mapping[str, str]) -> str:
        """Return a pylock.toml with the files of exactly these releases."""
        exact = [f"{name}=={version}" for name, version in sorted(pins.items())]
        resolver = replace(self, from_source={})
        while True:
            try:
                return resolver._compile(exact, _LOCATIONS, ["--no-deps"])
            except Unsatisfiable as error:
                if error.without_wheels <= resolver.from_source.keys():
                    raise
                resolver = resolver.with_sdists(error.without_wheels)

    def _compile(
        self,
        requirements: Sequence[str],
        output: str,
        flags: Sequence[str],
        overrides: Sequence[str] = (),
        prefer: Mapping[str, str] | None = None,
        constraints: Sequence[str] = (),
    ) -> str:
        question = digest_of(repr(self), requirements, output, flags, overrides, prefer, constraints)
        limits = {"overrides": overrides, "constraints": constraints}

        def ask(flags: Sequence[str]) -> str:
            once = partial(self._ask_uv, requirements, output, flags, limits=limits, prefer=prefer)
            return ask_until_complete(once, requirements) if self._builds_address() else once(())

        return self.answers.get(question, lambda: self._answer(ask, requirements, flags, output == _LOCATIONS))

    def _answer(
        self, ask: Callable[[Sequence[str]], str], requirements: Sequence[str], flags: Sequence[str], is_exact: bool
    ) -> str:
        """Run a uv query through `ask`. Try `--offline` first where that result can be trusted, then go online.

        Offline, uv is ten times faster, but it skips releases whose metadata is not cached. So an offline result counts
        only for exact pins and for conflicts, and only if this command has already fetched those packages' index pages.
        """
        fresh = set() if self.torch_build else self.answers.fresh
        asked = {re.split(r"[^\w.-]", text)[0] for text in requirements}
        if (is_exact or "--no-deps" not in flags) and asked <= fresh:
            try:
                answer = ask([*flags, "--offline"])
            except Unsatisfiable as error:
                if not is_exact and error.packages <= fresh and not error.may_be_for_lack_of_network:
                    raise
            except MachineError:
                pass
            else:
                if is_exact:
                    return answer
        try:
            answer = ask(flags)
        except Unsatisfiable as error:
            fresh.update(error.packages)
            raise
        fresh.update(_pins(answer))
        return answer

    def _ask_uv(
        self,
        requirements: Sequence[str],
        output: str,
        flags: Sequence[str],
        also: Collection[str],
        limits: Mapping[str, Sequence[str]],
        prefer: Mapping[str, str] | None,
    ) -> str:
        files = {f"{kind}.txt": "\n".join(texts) for kind, texts in limits.items()}
        files["pyproject.toml"] = project_text(requirements, self._builds_address(), also)
        # uv keeps the versions that its output file already has, where they still fit.
        files[output] = "".join(f"{name}=={version}\n" for name, version in (prefer or {}).items())
        command = ["pip", "compile", "pyproject.toml", "--output-file", output, "--no-header", "--no-annotate"]
        command += [f"--{kind}={kind}.txt" for kind, texts in limits.items() if texts]
        with folder_with(files) as folder:
            done = run_uv([*command, *_settings(folder, self.from_source), *self._flags(), *flags], folder, self._env())
            if done.exit_code == 0:
                return (folder / output).read_text(encoding="utf-8")
        said = " ".join(redact(done.output).split())
        if error := unsatisfiable(said):
            raise error
        if file := undated_file(said):
            raise UndatedIndex(file)
        advice = OFFLINE_ADVICE if is_offline() else NETWORK_ADVICE
        if self.torch_build and not is_offline():
            advice += f" This row takes {WITH_BUILDS}'s {self.torch_build} build from {BUILD_INDEX.owner}'s index;"
            advice += " set GPUMATRIX_TORCH_INDEX to use a mirror of it."
        raise MachineError(f"the package index failed: {said}", advice)

    def _builds_address(self) -> str | None:
        return builds_address(self.indexes.torch, self.torch_build) if self.torch_build else None

    def _flags(self) -> list[str]:
        # Only a warning tells of an index that gives no upload times.
        flags = [] if self.as_of else ["--quiet"]
        flags += ["--only-binary", ":all:"]
        flags += [f"--no-binary={name}" for name in self.from_source]
        # uv takes 3.6 for 3.6.0, which many releases for the oldest Pythons exclude.
        python = f"{self.python}.{NEWEST_PATCH}" if self.python in ("3.6", "3.7") else self.python
        flags += ["--python", sys.executable, "--python-version", python]
        flags += ["--python-platform", self.platform.for_uv(self.glibc)]
        if self.torch_build and not self._builds_address():
            flags += ["--torch-backend", self.torch_build]
        if self.as_of:
            flags += ["--exclude-newer", f"{self.as_of}T23:59:59Z"]
            if self.torch_build:
                flags += [f"--exclude-newer-package={name}=false" for name in BUILD_INDEX.undated]
        return flags

    def _env(self) -> dict[str, str]:
        env = uv_environment(self.indexes.default)
        return {name: value for name, value in env.items() if name not in _STEERING_VARIABLES}


def _settings(folder: Path, from_source: Mapping[str, Sequence[str]]) -> list[str]:
    """Return options that keep uv from building a package.

    They give it the requirements of each package in `from_source`, and hide the user's `no-binary` settings, which
    would override --only-binary.
    """
    settings = combined([file_settings for _, file_settings in uv_files()])
    tables = [table for table in (settings, settings.get("pip")) if isinstance(table, dict)]
    hidden = [table.pop(key) for table in tables for key in ("no-binary", "no-binary-package") if key in table]
    if not hidden and not from_source:
        return []
    import tomlkit  # slow to import

    declared = [{"name": name, "requires-dist": list(requires)} for name, requires in from_source.items()]
    for table in tables if declared else ():
        table["dependency-metadata"] = [*declared, *table.get("dependency-metadata", ())]
    (folder / "user.toml").write_text(tomlkit.dumps(settings), encoding="utf-8")
    return [f"--config-file={folder / 'user.toml'}"]


def _files(pylock: str) -> list[Distribution]:
    found = []
    for package in parse_toml(pylock)["packages"]:
        if wheels := package.get("wheels"):
            found += [_distribution(package, wheel) for wheel in wheels]
        elif "sdist" in package:
            sdist = _distribution(package, package["sdist"])
            found.append(replace(sdist, sdist=sdist.address, sdist_sha256=sdist.sha256))
    return found


def _distribution(package: Mapping[str, Any], entry: Mapping[str, Any]) -> Distribution:
    address = entry.get("url") or (Path(tempfile.gettempdir(), "-", entry["path"]).resolve().as_uri())
    file = entry.get("name") or unquote(urlsplit(address).path.rpartition("/")[2])
    sha256 = entry.get("hashes", {}).get("sha256")
    return Distribution(package["name"], package["version"], file, sha256, entry.get("size"), address)


def _pins(text: str) -> Pins:
    return dict(re.findall(r"^([a-z0-9-]+)==(\S+)", text, re.MULTILINE))
