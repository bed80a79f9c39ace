"""Formats commands for Windows, in syntax that both PowerShell 5.1 and PowerShell 7 accept."""

import re
from collections.abc import Sequence

from gpumatrix.evaluate.fix_text import Shell
from gpumatrix.model.change import (
    ImportAtStart,
    InstallSystemPackages,
    Move,
    PrependLibraryPath,
    PrependSearchPath,
    Remove,
    RunCommand,
    SetVariable,
    Step,
)
from gpumatrix.model.platforms import Platform

_BARE = re.compile(r"[A-Za-z][\w.:/\\=+-]*|--?[A-Za-z][\w-]*", re.ASCII)
_QUOTES = re.compile("['\u2018-\u201b]")  # PowerShell treats typographic quotes as plain ones


def quoted(text: str) -> str:
    return "'" + _QUOTES.sub(r"\g<0>\g<0>", text) + "'"


def _native(path: str) -> str:
    return path.replace("/", "\\")


def _value(text: str) -> str:
    return f"$HOME + {quoted(_native(text[1:]))}" if text.startswith("~/") else quoted(text)


class PowerShell(Shell):
    separator = "; "  # 5.1 has no &&
    python_in_venv = "Scripts/python.exe"

    @staticmethod
    def join(words: Sequence[str]) -> str:
        # 5.1 drops the double quotes in a program's argument, and a requirement's marker takes either kind.
        plain = [_native(words[0]), *(word.replace('"', "'") for word in words[1:])]
        line = " ".join(word if _BARE.fullmatch(word) else quoted(word) for word in plain)
        return line if _BARE.fullmatch(plain[0]) else f"& {line}"

    def _step(self, step: Step) -> str:
        match step:
            case PrependLibraryPath(folders, for_extensions) if folders and for_extensions:
                calls = (f"os.add_dll_directory({folder!a})" for folder in map(_native, folders))
                return self._at_start("add_dll_directories", "; ".join(["import os", *calls]))
            case PrependLibraryPath(folders) if folders:
                return f"$env:PATH = {quoted(''.join(f'{_native(folder)};' for folder in folders))} + $env:PATH"
            case PrependSearchPath(name, folders) if folders:
                values = (_value(f"{folder if folder.startswith('~/') else _native(folder)};") for folder in folders)
                return f"$env:{name} = {' + '.join(values)} + $env:{name}"
            case SetVariable(name, value):
                return f"$env:{name} = {_value(value) if value else '$null'}"
            case ImportAtStart(modules):
                return self._at_start(f"import_{modules[0]}_first", f"import {', '.join(modules)}")
            case InstallSystemPackages(packages):
                return "; ".join(self.join(["winget", "install", "--exact", "--id", name]) for name in packages)
            case Remove(folders):
                return f"Remove-Item -Recurse -Force -LiteralPath {', '.join(quoted(_native(f)) for f in folders)}"
            case Move(path, to):
                return f"Move-Item -LiteralPath {quoted(_native(path))} -Destination {quoted(_native(to))}"
            case RunCommand(words, env):
                return "; ".join([*(self._step(SetVariable(*pair)) for pair in env.items()), self.join(words)])
        return super()._step(step)

    def _at_start(self, name: str, line: str) -> str:
        """Return a command that adds `line` to a .pth file, in ASCII. PowerShell 5.1's `>` would write UTF-16."""
        file = _native(f"{self.site_packages}/{name}.pth")
        return f"Add-Content -Encoding ascii -LiteralPath {quoted(file)} -Value {quoted(line)}"


def shell_on(platform: Platform) -> type[Shell]:
    return PowerShell if platform.is_windows else Shell
