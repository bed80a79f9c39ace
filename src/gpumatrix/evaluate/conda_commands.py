"""Turns the steps of a fix into commands of the tool that manages a conda environment."""

import re
import shlex

from gpumatrix.conformance.common.facts import CondaEnvironment
from gpumatrix.conformance.common.names import numbers, requirement_name, spec_name
from gpumatrix.model.change import (
    CondaInstall,
    CondaInstallApart,
    CondaRemove,
    Install,
    Reinstall,
    RunCommand,
    Step,
    Uninstall,
)
from gpumatrix.model.conda import CONDA_FORGE
from gpumatrix.model.versions import major, minor_release

_SCRIPT = "gpumatrix.sh"


def conda_commands(
    step: CondaInstall | CondaRemove | CondaInstallApart, environment: CondaEnvironment | None
) -> list[RunCommand]:
    """Return the commands for a step that installs or removes conda packages."""
    tool = environment["tool"] if environment else "conda"
    if isinstance(step, CondaInstallApart):
        creator = tool if environment and tool != "pixi" else "micromamba"
        return [RunCommand((creator, "create", "-y", "-p", step.folder, "-c", CONDA_FORGE, *step.specs))]
    if not (step.specs if isinstance(step, CondaInstall) else step.names):
        return []
    if environment and tool == "pixi":
        return pixi_commands(step, environment) or []
    target = ("-p", environment["prefix"]) if environment else ()
    if isinstance(step, CondaRemove):
        return [RunCommand((tool, "remove", "-y", *target, "--force", *step.names))]
    options = [word for channel in step.channels for word in ("-c", channel)]
    if step.is_forced:
        options.append("--force-reinstall")
    env = _driver_override(step, environment)
    return [RunCommand((tool, "install", "-y", *target, *options, *dict.fromkeys(step.specs)), env)]


def _driver_override(step: Step, environment: CondaEnvironment | None) -> dict[str, str]:
    cuda = (step.cuda if isinstance(step, CondaInstall) else None) or (environment and _cuda_assumed_by(environment))
    return {"CONDA_OVERRIDE_CUDA": cuda} if cuda else {}


def _cuda_assumed_by(environment: CondaEnvironment) -> str | None:
    """Return a driver's CUDA version that satisfies the installed packages, or None if none of them needs a driver.

    Without it, a solver on a machine with no driver would refuse any change, or swap the CUDA builds for CPU builds.
    """
    packages = environment["packages"]
    needs = [spec for record in packages.values() for spec in record["depends"] if spec_name(spec) == "__cuda"]
    versions = [packages[name]["version"] for name in ("cuda-version", "cudatoolkit") if name in packages]
    versions += re.findall(r">=([\d.]+)", " ".join(needs))
    return minor_release(max(versions, key=numbers, default="12")) if needs else None


def pixi_commands(step: Step, environment: CondaEnvironment) -> list[RunCommand] | None:
    """Return pixi's commands for a step that changes packages, or None for any other step.

    pixi manages the packages from PyPI too, and would undo what pip does.
    """
    manifest = ("--manifest-path", environment.get("manifest", "pixi.toml"))
    name = environment.get("environment", "default")
    # An environment is usually named after the feature that sets it apart.
    feature = () if name == "default" else ("--feature", name)

    def pixi(verb: tuple[str, ...], options: tuple[str, ...], arguments: tuple[str, ...]) -> list[RunCommand]:
        env = {} if verb[0] == "workspace" else _driver_override(step, environment)
        return [RunCommand(("pixi", *verb, *manifest, *options, *dict.fromkeys(arguments)), env)] if arguments else []

    match step:
        case CondaInstall(specs, is_forced=True):
            return pixi(("reinstall",), ("-e", name), tuple(map(spec_name, specs)))
        case CondaInstall(specs, cuda=cuda):
            driver = pixi(("workspace", "system-requirements", "add"), feature, ("cuda", major(cuda)) if cuda else ())
            return [*driver, *pixi(("add",), feature, specs)]
        case CondaRemove(names):
            # Only the manifest's own dependencies can be removed, and the rest go with them.
            requested = environment["requested"]
            return pixi(("remove",), feature, tuple(name for name in names if name in requested or not requested))
        case Install(requirements):
            return pixi(("add",), (*feature, "--pypi"), requirements)
        case Reinstall(requirements):
            return pixi(("reinstall",), ("-e", name), tuple(map(requirement_name, requirements)))
        case Uninstall(wheels):
            return pixi(("remove",), (*feature, "--pypi"), wheels)
    return None


def at_activation(environment: CondaEnvironment, variable: str, value: str | None, line: str) -> str:
    """Return a POSIX shell command that makes each activation set `variable` to `value`, or unset it if that is empty.

    `line` is the shell command that does the same. `value` is written out, because the shell that runs the fix may
    have another environment active. It is None if `line` extends the variable's present value.
    """
    if environment["tool"] != "pixi" and value is not None:
        verb, setting = ("set", f"{variable}={value}") if value else ("unset", variable)
        return shlex.join([environment["tool"], "env", "config", "vars", verb, "-p", environment["prefix"], setting])
    # pixi has no command for its manifest's [activation.env], but every tool runs the environment's scripts.
    folder = f"{environment['prefix']}/etc/conda/activate.d"
    return f"mkdir -p {shlex.quote(folder)} && echo {shlex.quote(line)} >> {shlex.quote(f'{folder}/{_SCRIPT}')}"
