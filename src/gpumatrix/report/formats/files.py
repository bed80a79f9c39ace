"""Renders a set of package versions as an input file for pip, uv, Poetry, conda or Docker."""

import json
import re
import shlex
from collections.abc import Callable
from functools import cache
from pathlib import Path

import jinja2
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpumatrix.backends.image.default_base import DefaultBase
from gpumatrix.backends.image.dockerfile import VENV, dockerfile_string, from_flag
from gpumatrix.backends.members import site_packages
from gpumatrix.conformance.common.names import requirement_name
from gpumatrix.errors import InputError
from gpumatrix.evaluate.fix_text import KEPT_LIBRARY_PATH
from gpumatrix.evaluate.powershell import quoted, shell_on
from gpumatrix.frameworks import BUILD_INDEX
from gpumatrix.model.conda import CONDA_FORGE
from gpumatrix.model.result import RowResult
from gpumatrix.model.row import CONDA_PREFIX, DEFAULT_PYTHON, SITE_PACKAGES, with_folders
from gpumatrix.report.cells import describe_evidence, stack_title
from gpumatrix.results.install_spec import Stack, stack_of

_FIND_SITE_PACKAGES = """site=$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')"""
# The path is printed as ASCII JSON, because PowerShell and Python disagree on the encoding of output.
_FIND_SITE_ON_WINDOWS = (
    """$site = python -c "import json, sysconfig; print(json.dumps(sysconfig.get_path('purelib')))" """
    "| ConvertFrom-Json"
)
_FOLDERS = {SITE_PACKAGES: '"$site"', CONDA_PREFIX: '"$CONDA_PREFIX"'}
_KEPT = {"LD_LIBRARY_PATH": KEPT_LIBRARY_PATH}
FILE_NAMES = {
    "pip": "requirements.txt",
    "uv": "pyproject.toml",
    "poetry": "pyproject.toml",
    "conda": "environment.yml",
    "dockerfile": "Dockerfile",
}


class NotInstallable(Exception):
    """Raised when the chosen tool cannot install a set of package versions. The message gives the reason."""


def result_file(
    result: RowResult,
    tool: str,
    without_overrides: Callable[[Stack, str], Stack] | None = None,
    python_limits: SpecifierSet | None = None,
) -> str:
    """Return the input file with which an installer installs a result's packages.

    Poetry cannot override dependencies, so a stack with overrides first goes through `without_overrides`.
    `python_limits` excludes the Python patch releases that the packages do not support, and is None if unknown.
    """
    title = stack_title(result)
    if not (stack := stack_of(result)):
        raise NotInstallable(f"The result for {title} has no lock, so there is nothing to install.")
    if tool == "dockerfile" and result.on.is_windows:
        raise NotInstallable(f"A Dockerfile cannot install {title}: containers with a GPU run Linux.")
    if stack.builds:
        raise NotInstallable(
            f"One file cannot install {title}, because {', '.join(stack.builds)} must be built from source afterwards."
            " Leave out --format to get the commands, or use the Dockerfile that `gpumatrix lock` writes for the row."
        )
    require_no_conda(stack, tool, title)
    if tool == "poetry" and stack.overrides:
        if not without_overrides:
            raise NotInstallable(
                "This stack needs dependency overrides, which Poetry does not support. Use uv or pip, or run"
                " `gpumatrix recommend --format poetry` to look for a stack that Poetry can install."
            )
        stack = without_overrides(stack, title)
    return stack_file(stack, tool, f"{title}: {describe_evidence(result)}.", python_limits)


def require_no_conda(stack: Stack, tool: str, title: str) -> None:
    """Raise NotInstallable if the stack has conda packages, and the tool would create an environment without them."""
    if stack.conda and tool in ("uv", "poetry"):
        raise NotInstallable(
            f"{'uv' if tool == 'uv' else 'Poetry'} cannot install {title}, which needs conda packages"
            f" ({', '.join(stack.conda)}). Use --format conda, pip or dockerfile."
        )


def conda_command(stack: Stack) -> str:
    """Return the command that installs a stack's conda packages into the active conda environment."""
    words = ["conda", "install", "--override-channels", "--channel", CONDA_FORGE, f"python={stack.python}", "pip"]
    return shell_on(stack.platform).join([*words, *stack.conda])


def stack_file(stack: Stack, tool: str, title: str, python_limits: SpecifierSet | None = None) -> str:
    texts = [stack.python, *stack.requirements, *stack.conda, *stack.overrides, *stack.env.values()]
    if not all(map(str.isprintable, texts)):
        raise InputError(
            "a requirement or variable in this result contains a line break or a control character",
            "Leave the file that holds this result out of --results.",
        )
    needs = list(map(Requirement, stack.requirements))
    site = f"{VENV}/{site_packages(stack.python)}"
    return (
        _templates()
        .get_template(f"{tool}.j2")
        .render(
            stack=stack,
            title=" ".join(title.split()),
            needs=needs,
            python_limits=None if python_limits is None else sorted(map(str, python_limits)),
            built=[name for name in map(requirement_name, stack.requirements) if name in BUILD_INDEX.packages],
            exports=exports(stack),
            channels=list(dict.fromkeys([CONDA_FORGE, *(spec.split("::")[0] for spec in stack.conda if "::" in spec)])),
            conda_command=conda_command(stack),
            base=DefaultBase(DEFAULT_PYTHON if stack.conda else stack.python, stack.needs_c_compiler).official,
            venv=VENV,
            from_flag=from_flag(stack.platform),
            variables=with_folders(stack.env, site),
        )
    )


def exports(stack: Stack) -> list[str]:
    """Return the shell commands that set the stack's environment variables. They need its environment to be active."""
    needs_site = any(SITE_PACKAGES in value for value in stack.env.values())
    if stack.platform.is_windows:
        find_site, lines = _FIND_SITE_ON_WINDOWS, [_set_on_windows(*pair) for pair in stack.env.items()]
    else:
        find_site = _FIND_SITE_PACKAGES
        lines = [f"export {name}={_value(value)}{_KEPT.get(name, '')}" for name, value in stack.env.items()]
    return [find_site, *lines] if needs_site else lines


def _set_on_windows(name: str, value: str) -> str:
    command = f"$env:{name} = {quoted(value)}"
    if SITE_PACKAGES in value:
        command += f".Replace('{SITE_PACKAGES}', $site)"
    if CONDA_PREFIX in value:
        command += f".Replace('{CONDA_PREFIX}', $env:CONDA_PREFIX)"
    if name.upper() == "PATH":
        command += " + ';' + $env:PATH"
    return command


def _value(text: str) -> str:
    parts = re.split(f"({'|'.join(map(re.escape, _FOLDERS))})", text)
    return "".join(_FOLDERS.get(part) or shlex.quote(part) for part in parts if part) or "''"


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(json=json.dumps, shell=shlex.quote, docker=dockerfile_string)
    return environment
