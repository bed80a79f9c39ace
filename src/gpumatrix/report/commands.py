"""Builds shell commands from a result, ready to paste. Every value taken from the result is quoted."""

import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from gpumatrix.backends.image.dockerfile import render_dockerfile
from gpumatrix.digests import digest_of
from gpumatrix.evaluate.powershell import PowerShell, quoted, shell_on
from gpumatrix.frameworks.builds import uv_options_for
from gpumatrix.model.platforms import Platform
from gpumatrix.model.result import RowResult
from gpumatrix.report.formats.files import conda_command, exports, stack_file
from gpumatrix.results.install_spec import Stack, stack_of
from gpumatrix.results.rows import row_of
from gpumatrix.results.verdicts import PREDICTED
from gpumatrix.subjects.matrix.keys import IMAGE_PATTERN, NAME_PATTERN
from gpumatrix.subjects.matrix.write import row_yaml
from gpumatrix.system.cache import PRINTED, cache_root
from gpumatrix.system.files import write_atomically

LONGEST_COMMAND = 300
_LONGEST_STEP = 160
_STEP = re.compile(r"((?:'[^']*'|[^'])+?)( && |  # |$)")  # up to the next `&&` or comment outside quotes


def install_command(result: RowResult) -> str | None:
    """Return a command that installs a result's packages into the active environment, or None without a lock.

    The command needs no file, so it can be very long.
    """
    return _whole_command(stack) if (stack := stack_of(result)) else None


def _whole_command(stack: Stack) -> str:
    return _with_setup(stack, _install_words(stack))


def _install_words(stack: Stack) -> list[str]:
    if not stack.overrides:
        return ["pip", "install", *stack.requirements, *(["--extra-index-url", stack.index] if stack.index else [])]
    installer = ["uv", "pip", "install", *uv_options_for(stack.build)] if stack.build else ["pip", "install"]
    return [*installer, "--no-deps", *stack.pins]


def _with_setup(stack: Stack, install: list[str]) -> str:
    """Return the command that installs a stack's wheels, after conda's command if any, and before its variables.

    Source builds come last, because they need all of those.
    """
    conda, shell = [conda_command(stack)] if stack.conda else [], shell_on(stack.platform)
    builds = [["pip", "install", *stack.build_requirements]] if stack.build_requirements else []
    if stack.builds:
        builds.append(
            ["pip", "install", "--no-build-isolation", *(["--no-deps"] if stack.overrides else []), *stack.builds]
        )
    return "\n".join([*conda, shell.join(install), *exports(stack), *map(shell.join, builds)])


def short_install_command(result: RowResult, save: Callable[[str], str]) -> str | None:
    """Return an install command that is short enough to read, or None if the result has no lock.

    A long list of pins is passed to `save`, which stores it and returns the name of the file.
    """
    if not (stack := stack_of(result)):
        return None
    if not stack.overrides and len(shlex.join(_install_words(stack))) <= LONGEST_COMMAND:
        return _whole_command(stack)
    file = save(stack_file(stack, "pip", result.name))
    flags = ["--no-deps"] if stack.overrides else []
    return _with_setup(stack, ["pip", "install", *flags, "-r", file])


def terminal_install_command(result: RowResult) -> str:
    """Return the install command to print in a terminal, saving a long list of pins in the cache."""
    try:
        command = short_install_command(result, partial(kept_file, suffix=".txt"))
    except OSError:
        return "The pinned requirements could not be saved in the cache. Use `--format pip` to print them."
    lines = (command or "This result has no lock, so there is no install command.").splitlines()
    return "\n".join(terminal_fix(line, result.on) for line in lines)


def terminal_fix(command: str, platform: Platform) -> str:
    """Return the command, or if it is too long to read, a command that runs it from a script in the cache.

    The script is sourced because it may export a variable.
    """
    if not _needs_script(command, platform):
        return command
    with suppress(OSError):
        return (
            shlex.join([".", kept_file(f"{command}\n", ".sh")]) + "  # the fix is saved in this script; read it first"
        )
    return "# The fix is too long to show. Use --json to see it."


def preview(command: str, platform: Platform) -> list[str]:
    """Return the start of each step of a command that `terminal_fix` would save in a script, as shell comments."""
    if not _needs_script(command, platform):
        return []
    lines, is_remark = [], False
    for step, ending in _STEP.findall(command.replace("\n", " && ")):
        shown = step if len(step) <= _LONGEST_STEP else f"{step[:_LONGEST_STEP]}..."
        lines.append(f"# ({shown})" if is_remark else f"#   {shown}")
        is_remark = "#" in ending
    return lines


def _needs_script(command: str, platform: Platform) -> bool:
    # Windows refuses to run scripts under its default execution policy.
    return len(command) > LONGEST_COMMAND and not (command.startswith("#") or platform.is_windows)


def kept_file(text: str, suffix: str) -> str:
    """Save the text in the cache and return its path.

    The name is a hash of the text, so a command that was printed earlier never refers to different content.
    """
    file = cache_root() / PRINTED / f"{digest_of(text)[:12]}{suffix}"
    write_atomically(file, text, durable=False)
    return str(file)


def reproduce_command(result: RowResult) -> str | None:
    """Return shell commands that measure or predict the result again, or None if it has no lock."""
    if not result.lock:
        return None
    text = f"rows:\n{row_yaml(row_of(result))}"
    command = ["gpumatrix", "run"]
    if result.verdict in PREDICTED:
        command = ["gpumatrix", "predict", *(["--driver", result.driver] if result.driver else [])]
        command += [word for gpu in result.gpus for word in ("--gpu", gpu.compute_capability or gpu.name)]
    # The commands work in a new temporary folder, so that they cannot overwrite the user's locks.
    if result.on.is_windows:
        lines = ", ".join(map(quoted, text.splitlines()))
        start = f"cd (mkdir (Join-Path $env:TEMP (New-Guid))); Set-Content -Encoding utf8 matrix.yaml {lines}"
        return f"{start}\ngpumatrix lock --as-of {result.lock.as_of}; {PowerShell.join(command)}"
    start = f"cd \"$(mktemp -d)\" && printf '%s\\n' {shlex.quote(text)} > matrix.yaml"
    return f"{start} &&\ngpumatrix lock --as-of {result.lock.as_of} && {shlex.join(command)}"


def dockerfile(result: RowResult) -> str | None:
    """Return a Dockerfile for the result, or None if it has no lock or is for Windows.

    Also return None if it holds text that is invalid in a matrix file, because a Dockerfile cannot quote such text.
    """
    if not result.lock or not (result.lock.requirements or result.lock.conda) or result.on.is_windows:
        return None
    row = row_of(result)
    texts = [*row.versions.values(), *result.env.values(), result.lock_digest or ""]
    is_plain = re.fullmatch(NAME_PATTERN, row.name) and re.fullmatch(r"3\.\d+", row.python)
    is_plain = is_plain and re.fullmatch(IMAGE_PATTERN, row.base_image or "default")
    if not is_plain or not all(map(str.isprintable, texts)) or not all(map(str.isidentifier, result.env)):
        return None
    return render_dockerfile(row, result.lock, result.lock_digest or "")
