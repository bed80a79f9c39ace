"""Gather the facts about this environment's compilers, and about the installed packages that need one."""

from __future__ import annotations

import os
import sys
from functools import partial
from pathlib import Path
from typing import Iterable

from ..common.reading import LONGEST_SOURCE, read_start
from ..common.toolchain_facts import Compilation, Toolchain
from ..frameworks import origin_of
from ..toolchain.discovery import find_toolchain, python_header
from ..toolchain.run_time import mark_optional, read_compilation
from ..toolchain.torch_rules import read_torch_rules
from .wheels import Installed


def examine_toolchain(installed: Installed, compilations: Iterable[Compilation]) -> Toolchain:
    """Return the tools that a build in this environment would use, and the settings that `compilations` read."""
    toolchain = find_toolchain(os.environ, installed.sites, sys.prefix, installed.owner)
    switches = (compilation.get("switch", "").partition("=")[0] for compilation in compilations)
    toolchain["variables"].update({name: os.environ[name] for name in switches if os.environ.get(name)})
    torch_module = origin_of("torch")
    toolchain["python_h"] = python_header()
    toolchain["torch"] = read_torch_rules(partial(_read, Path(torch_module).parent.parent)) if torch_module else None
    return toolchain


def find_compilations(installed: Installed) -> dict[str, Compilation]:
    """Return what each installed package compiles at run time, for those that compile anything."""
    requires = {name: wheel["requires"] for name, wheel in installed.wheels.items()}
    found = {
        name: read_compilation(paths, partial(_read, Path(site)), requires[name])
        for name, (site, paths) in installed.listed.items()
    }
    return mark_optional({name: compilation for name, compilation in found.items() if compilation}, requires)


def _read(site: Path, path: str) -> bytes:
    return read_start(site / path, LONGEST_SOURCE)
