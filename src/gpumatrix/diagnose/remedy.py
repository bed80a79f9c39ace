"""Words a fix: as a command for an environment's own installer, or as what to put in a matrix row."""

import json
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass

from gpumatrix.conformance.common.facts import Facts
from gpumatrix.diagnose.requirements import pinned


@dataclass(frozen=True)
class Remedy:
    facts: Facts
    is_row: bool
    uv: str = "uv"

    def choose(self, *commands: str, row: str) -> str:
        return row if self.is_row else " && ".join(filter(None, commands))

    def install(self, requirements: Iterable[object], *options: str) -> str:
        texts = list(dict.fromkeys(map(str, requirements)))
        return self._installer("install", *options, *texts) if texts else ""

    def reinstall(self, wheels: Iterable[str]) -> str:
        pins = [pinned(self.facts, wheel) for wheel in wheels]
        builds = re.findall(r"\+(cpu|cu\d+)\b", " ".join(pins))
        index = ["--torch-backend", builds[0]] if builds and not self._has_pip else []
        return self.install(pins, "--force-reinstall", "--no-deps", *index)

    def uninstall(self, wheels: Iterable[str]) -> str:
        names = list(dict.fromkeys(wheels))
        return self._installer("uninstall", *(["-y"] if self._has_pip else []), *names) if names else ""

    def new_environment(self, folder: str, requirement: str) -> str:
        python, inside = self.facts["python"]["executable"], f"{folder}/bin/python"
        if self._has_pip:
            steps = [[python, "-m", "venv", folder], [inside, "-m", "pip", "install", requirement]]
        else:
            steps = [
                [self.uv, "venv", "--python", python, folder],
                [self.uv, "pip", "install", "--python", inside, requirement],
            ]
        return " && ".join(map(shlex.join, steps))

    def search_first(self, folders: list[str]) -> str:
        if not folders:
            return ""
        return self.export("LD_LIBRARY_PATH", ":".join(folders)) + '"${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"'

    def export(self, variable: str, value: str) -> str:
        return f"export {variable}={shlex.quote(value)}" if value else f"unset {variable}"

    def row_search_first(self, folders: list[str]) -> str:
        return f"env: {{LD_LIBRARY_PATH: {json.dumps(self.row_library_path(folders))}}}"

    def row_library_path(self, folders: list[str]) -> str:
        text = ":".join(folders + self.facts["python"]["library_path"])
        for site in self.facts["python"]["site_packages"]:
            text = text.replace(site, "{site-packages}")
        return text

    @property
    def site_packages(self) -> str:
        return self.facts["python"]["site_packages"][0]

    @property
    def _has_pip(self) -> bool:
        return "pip" in self.facts["wheels"]

    def _installer(self, verb: str, *arguments: str) -> str:
        python = self.facts["python"]["executable"]
        if self._has_pip:
            return shlex.join([python, "-m", "pip", verb, *arguments])
        return shlex.join([self.uv, "pip", verb, "--python", python, *arguments])


def row_list(key: str, requirements: Iterable[object]) -> str:
    return f"{key}: {json.dumps(list(dict.fromkeys(map(str, requirements))))}"


def add_to_row(*entries: str) -> str:
    return "Add to the row: " + " and ".join(filter(None, entries))
