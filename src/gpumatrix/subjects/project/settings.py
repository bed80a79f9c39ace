"""Reads a project's settings from `[tool.gpumatrix]` in pyproject.toml, or from gpumatrix.toml."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from gpumatrix.dependencies.installers import Choice
from gpumatrix.dependencies.manifest import Key, Place
from gpumatrix.dependencies.texts import Texts, beside
from gpumatrix.errors import InputError, suggest
from gpumatrix.model.finding import FINDING_CODES, MACHINE_FAILURES
from gpumatrix.model.gap import GAP_CODES
from gpumatrix.model.platforms import Platform, parse_platform
from gpumatrix.model.source_build import Compilers
from gpumatrix.model.versions import pythons_nearest
from gpumatrix.nvidia.fleet import fleet_of, machine_of, read_machines
from gpumatrix.nvidia.machine import Machine
from gpumatrix.subjects.named_compilers import read_compiler
from gpumatrix.subjects.waivers import Waiver
from gpumatrix.system.secrets import keep_private

_OWN_FILE = "gpumatrix.toml"
_OWN_NAME = re.compile("gpu[-_]?matrix", re.I)
_FORMS = {
    "machines": 'machines = [{ gpu = "T4", driver = "550" }], or the path of a file that nvidia-smi wrote',
    "platform": 'platform = "linux-aarch64"',
    "python": 'python = "3.12"',
    "extras": 'extras = ["train"]',
    "files": 'files = ["requirements/gpu.txt"]',
    "strict": "strict = true",
    "installer": 'installer = "pip", or "uv"',
    "no-deps": "no-deps = true",
    "no-build-isolation": "no-build-isolation = true",
    "nvcc": 'nvcc = "12.8", or "none"',
    "gcc": 'gcc = "13", or "none"',
    "ignore": 'ignore = [{ code = "toolchain-missing", package = "flash-attn", reason = "our image has it built" }]',
    "env": 'env = { LD_LIBRARY_PATH = "{site-packages}/nvidia/cusolver/lib" }',
}
_KINDS: dict[str, Any] = {"python": str, "platform": str, "strict": bool, "no-deps": bool, "env": dict, "ignore": list}
_KINDS |= {"no-build-isolation": bool, "nvcc": str, "gcc": str | int}
_UNWAIVABLE = ("pin-conflict", "install-refused", *MACHINE_FAILURES)


@dataclass(frozen=True)
class Settings:
    """A project's settings for `gpumatrix check`."""

    target: Machine = field(default_factory=Machine)
    python: str | None = None
    extras: Sequence[str] = ()
    files: Sequence[Path] = ()
    strict: bool = False
    env: Mapping[str, str] = field(default_factory=dict)
    folder: Path | None = None  # the folder in which they were found
    platform: Platform | None = None
    installer: Choice | None = None
    no_deps: bool = False
    waivers: Sequence[Waiver] = ()
    no_build_isolation: bool = False
    compilers: Compilers = field(default_factory=Compilers)


def read_settings(folder: Path, texts: Texts) -> Settings:
    """Read the settings in this folder or the nearest parent that has any, up to the root of the repository."""
    for depth, above in enumerate((folder.resolve(), *folder.resolve().parents)):
        files = [beside(folder / name, "../" * depth + name) for name in (_OWN_FILE, "pyproject.toml")]
        found = [settings for file in files if file.is_file() and (settings := _in_file(file, texts))]
        if len(found) > 1:
            cause = f"this file holds settings, and so does [tool.gpumatrix] in {files[1]}"
            raise InputError(cause, "Put all the settings in one of the two files.", where=str(files[0]))
        if found:
            return found[0]
        if (above / ".git").exists():
            break
    return Settings()


def _in_file(file: Path, texts: Texts) -> Settings | None:
    if file.name != _OWN_FILE and not _OWN_NAME.search(texts.of(file)):
        return None
    document = texts.toml(file)
    tools = document.get("tool")
    for name in filter(_OWN_NAME.fullmatch, tools.keys() - {"gpumatrix"} if isinstance(tools, dict) else ()):
        raise texts.error(
            Place(file, key=("tool", name)), f"[tool.{name}] is not read", "Name the table [tool.gpumatrix]."
        )
    if not (isinstance(tools, dict) and "gpumatrix" in tools):
        return _Reader(file, (), texts).read(document) if file.name == _OWN_FILE else None
    root: Key = ("tool", "gpumatrix")
    if not isinstance(tools["gpumatrix"], dict):
        raise texts.error(Place(file, key=root), "tool.gpumatrix is not a table", "Name the table [tool.gpumatrix].")
    if file.name == _OWN_FILE and (stray := min(document.keys() - {"tool"}, default=None)):
        raise texts.error(Place(file, key=(stray,)), f"{stray} is outside [tool.gpumatrix]", "Move the key there.")
    return _Reader(file, root, texts).read(tools["gpumatrix"])


def read_python(text: str | None, where: str = "--python") -> str | None:
    """Parse a version of Python such as 3.12 or 3.12.4. Raise InputError if gpumatrix does not support it."""
    if text is None:
        return None
    found = re.fullmatch(r"(?:python|py)? ?(3\.\d+)(\.\d+)?", text.strip().lower())
    if not found or found[1] not in pythons_nearest(found[1]):
        raise InputError(f"{text!r} is not a Python version from 3.6 on", "Write, for example, 3.12.", where=where)
    return found[1] + (found[2] or "")


@dataclass(frozen=True)
class _Reader:
    file: Path
    root: Key
    texts: Texts

    def read(self, given: Mapping[str, Any]) -> Settings:
        for key in given.keys() - _FORMS.keys():
            advice = (
                f"Write {_FORMS['machines']}."
                if key in ("gpu", "gpus", "driver")
                else f"The settings are {', '.join(_FORMS)}."
            )
            raise self._error((key,), f"{key!r} is not a setting of gpumatrix", suggest(key, list(_FORMS), advice))
        for key, kind in _KINDS.items():
            if key in given and not isinstance(given[key], kind):
                raise self._malformed(key)
        if given.get("installer") not in (None, "pip", "uv"):
            raise self._malformed("installer")
        env = {name: str(value) for name, value in given.get("env", {}).items()}
        keep_private(env.items())
        python, platform = (Place(self.file, key=(*self.root, key)) for key in ("python", "platform"))
        return Settings(
            self._target(given.get("machines", [])),
            read_python(given["python"], self.texts.where(python)) if "python" in given else None,
            self._texts(given, "extras"),
            [beside(self.file, name) for name in self._texts(given, "files")],
            given.get("strict", False),
            env,
            self.file.parent.resolve(),
            parse_platform(given["platform"], self.texts.where(platform)) if "platform" in given else None,
            given.get("installer"),
            given.get("no-deps", False),
            [self._waiver(entry, at) for at, entry in enumerate(given.get("ignore", ()))],
            given.get("no-build-isolation", False),
            Compilers(self._compiler(given, "nvcc"), self._compiler(given, "gcc")),
        )

    def _compiler(self, given: Mapping[str, Any], tool: str) -> str | None:
        if tool not in given:
            return None
        return read_compiler(tool, str(given[tool]), self.texts.where(Place(self.file, key=(*self.root, tool))))

    def _waiver(self, given: object, at: int) -> Waiver:
        key, form = ("ignore", at), f"Write {_FORMS['ignore']}."
        known = ["code", "package", "reason"]
        for name in sorted(given.keys() - {*known}) if isinstance(given, dict) else ():
            raise self._error(key, f"{name!r} is not a valid key in an `ignore` entry", suggest(name, known, form))
        is_table = isinstance(given, dict) and all(isinstance(value, str) for value in given.values())
        if not (isinstance(given, dict) and is_table and "code" in given):
            raise self._error(key, "this `ignore` entry is not in a form that gpumatrix can read", form)
        if not given.get("reason", "").strip():
            raise self._error(key, "this `ignore` entry gives no reason", 'Add a reason, as in reason = "...".')
        codes = [code for code in (*FINDING_CODES, *GAP_CODES) if code not in _UNWAIVABLE]
        if (code := given["code"]) in _UNWAIVABLE:
            raise self._error(
                key, f"{code} cannot be ignored, because it prevents every other check", "Remove this entry."
            )
        if code not in codes:
            advice = suggest(code, codes, "Use the code that `gpumatrix check` prints.")
            raise self._error(key, f"{code!r} is not the code of any problem that gpumatrix reports", advice)
        package = canonicalize_name(given["package"]) if given.get("package") else None
        return Waiver(code, package, given["reason"], self.texts.where(Place(self.file, key=(*self.root, *key))))

    def _texts(self, given: Mapping[str, Any], key: str) -> list[str]:
        listed = value if isinstance(value := given.get(key, []), list) else [value]
        if not all(isinstance(item, str) for item in listed):
            raise self._malformed(key)
        return listed

    def _target(self, machines: Any) -> Machine:
        if isinstance(machines, str):
            return fleet_of(read_machines(beside(self.file, machines)))
        found = []
        for at, machine in enumerate(machines if isinstance(machines, list) else [machines]):
            machine = {"gpu": machine} if isinstance(machine, str) else machine
            if not isinstance(machine, dict) or not machine or machine.keys() - {"gpu", "driver", "name"}:
                raise self._malformed("machines")
            place: Key = ("machines", at) if isinstance(machines, list) else ("machines",)
            if isinstance(machine.get("driver"), float):
                raise self._error(
                    place,
                    "the driver version is written as a number, which drops trailing zeros",
                    "Put the version in quotes.",
                )
            gpu, driver, name = (str(machine[key]) if key in machine else None for key in ("gpu", "driver", "name"))
            try:
                found.append(machine_of(gpu, driver, *filter(None, [name])))
            except InputError as error:
                raise self._error(place, error.problem.removeprefix("--"), error.next_step) from error
        return fleet_of(found)

    def _malformed(self, key: str) -> InputError:
        return self._error((key,), f"{key} is not in a form that gpumatrix reads", f"Write {_FORMS[key]}.")

    def _error(self, key: Key, cause: str, next_step: str) -> InputError:
        return self.texts.error(Place(self.file, key=(*self.root, *key)), cause, next_step)
