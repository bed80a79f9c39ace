"""Options shared by the commands that install nothing: `recommend`, `predict`, `repair`, `check` and `doctor`."""

import inspect
from collections.abc import Callable
from enum import Enum
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from gpumatrix.conformance.frameworks import TITLES
from gpumatrix.errors import InputError
from gpumatrix.frameworks import EXAMPLES, FRAMEWORKS
from gpumatrix.model.versions import minor_release
from gpumatrix.system.sizes import parse_size

Command = Callable[..., None]
Versions = dict[str, str | None]


class Tool(str, Enum):
    pip = "pip"
    uv = "uv"
    poetry = "poetry"
    conda = "conda"
    dockerfile = "dockerfile"


MatrixFile = Annotated[
    Path | None,
    typer.Option(
        "--matrix", metavar="FILE", help="The matrix file to read when no versions are given.  [default: matrix.yaml]"
    ),
]
CondaSpecs = Annotated[
    list[str] | None,
    typer.Option("--conda", metavar="SPEC", help="A conda package, such as 'pytorch 2.5.1.* cuda*'. May be repeated."),
]
GpuName = Annotated[
    list[str] | None,
    typer.Option(
        "--gpu",
        metavar="NAME",
        help="The target GPU: a name such as T4, a cloud instance type, or a compute capability. May be repeated.",
    ),
]
Driver = Annotated[
    list[str] | None,
    typer.Option(
        metavar="VERSION", help="The target NVIDIA driver, such as 550. Give one for all GPUs, or one per GPU."
    ),
]
Machines = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        help="Read the target machines from the output of nvidia-smi --query-gpu=name,driver_version --format=csv.",
    ),
]
PlatformName = Annotated[
    str | None,
    typer.Option(
        "--platform",
        metavar="NAME",
        help="The target platform: linux-x86_64 (also for WSL2), linux-aarch64 or windows-x86_64."
        " By default, the one that the GPU implies, or else this machine's.",
    ),
]
Nvcc = Annotated[
    str | None,
    typer.Option(metavar="VERSION", help="The target's nvcc, such as 12.8, or none. By default, this machine's."),
]
Gcc = Annotated[
    str | None,
    typer.Option(metavar="VERSION", help="The target's gcc, such as 13, or none. By default, this machine's."),
]
Format = Annotated[
    Tool | None, typer.Option("--format", help="Print the answer as an input file for the chosen installer.")
]
ReadLimit = Annotated[
    str | None,
    typer.Option(metavar="SIZE", help="The most to download in all, such as 500MB, to inspect packages' binaries."),
]
Refresh = Annotated[
    bool, typer.Option("--refresh", help="Resolve dependencies again instead of using today's cached result.")
]


def with_version_options(*more_axes: str) -> Callable[[Command], Command]:
    """Return a decorator that gives a command a version option for each framework and for each of `more_axes`.

    The command receives their values as a dictionary in its first parameter, `versions`.
    """
    axes = (*FRAMEWORKS, *more_axes)

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_versions(**given: Any) -> None:
            command(versions={axis: given.pop(axis) for axis in axes}, **given)

        _, *others = inspect.signature(command).parameters.values()
        keywords = [*map(_version_option, axes), *others]
        parameters = [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in keywords]
        # Typer reads a command's options from these two.
        with_versions.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_versions.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return with_versions

    return decorate


def _version_option(axis: str) -> inspect.Parameter:
    names = dict.fromkeys([axis, FRAMEWORKS[axis].short_name if axis in FRAMEWORKS else axis])
    example = EXAMPLES[axis]
    text = f"{TITLES[axis]}'s version, such as {example}; a range, such as '>={minor_release(example)}'; or latest."
    option = typer.Option(*(f"--{name}" for name in names), metavar="VERSION", help=text)
    return inspect.Parameter(
        axis, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=None, annotation=Annotated[str | None, option]
    )


def read_limit(text: str | None) -> int | None:
    return None if text is None else download_limit(text, "--read-limit")


def download_limit(text: str, option: str) -> int:
    return 0 if text.strip() == "0" else parse_size(text, option=option)


def require_one_output(tool: Tool | None, *, as_json: bool) -> None:
    if tool and as_json:
        raise InputError("--format and --json cannot be used together", "Give only one of them.")
