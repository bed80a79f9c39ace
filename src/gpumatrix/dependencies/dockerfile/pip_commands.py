"""Follows pip and venv, and finds the Python environment that a program belongs to."""

import posixpath
import re
from dataclasses import replace

from packaging.utils import canonicalize_name

from gpumatrix.dependencies.dockerfile.command import Arguments, Command, Outcome
from gpumatrix.dependencies.dockerfile.container_files import BuiltWheels
from gpumatrix.dependencies.dockerfile.pip_options import WITH_VALUE, ManifestBuilder, with_settings
from gpumatrix.dependencies.dockerfile.stage import Environment, PipInstall, Uninstall, programs_of
from gpumatrix.dependencies.dockerfile.text import Text

# These install or build other packages. They take no part in what runs on the GPU.
_TOOLS = frozenset({"pip", "wheel", "uv", "poetry", "pipx", "virtualenv"})
_OTHER_ACTIONS = (
    "",
    "cache",
    "check",
    "compile",
    "config",
    "debug",
    "freeze",
    "index",
    "inspect",
    "list",
    "show",
    "tree",
)


def python_version(text: str) -> str | None:
    found = re.search(r"(?<![\d.])3\.\d+", text)
    return found[0] if found else None


def environment_for(command: Command, program: str) -> Environment:
    """Return the environment of a program such as pip3.11. An unlisted program is taken for the distribution's."""
    stage, name = command.stage, posixpath.basename(program)
    if environment := command.session.environment_of(program):
        return environment
    if "/" not in program and not python_version(name) and (other := command.session.environment_of("python3")):
        return other
    prefix = posixpath.dirname(posixpath.dirname(command.session.path(program))) if "/" in program else "/usr"
    if prefix in ("/usr", "/usr/local", "/"):
        return stage.distribution_python(python_version(name))
    new = Environment(prefix, python_version(name), command.place, is_virtual=True)
    return stage.add_environment(new, *programs_of(new.python))


def get_pip(command: Command, environment: Environment) -> Outcome:
    folder = "/usr/local" if environment.prefix == "/usr" else environment.prefix
    for name in ("pip", "pip3", f"pip{environment.python or 3}"):
        command.stage.link(f"{folder}/bin/{name}", environment.executable)
    return Outcome()


def run_pip(command: Command, environment: Environment) -> Outcome:
    arguments = Arguments.parse(command.words[1:], WITH_VALUE)
    if other := arguments.last("--python"):
        environment = environment_named(command, other)
    return pip_action(command, environment, arguments, is_uv=False)


def pip_action(command: Command, environment: Environment, arguments: Arguments, *, is_uv: bool) -> Outcome:
    action, rest = "".join(arguments.values[:1]), replace(arguments, operands=arguments.operands[1:])
    if arguments.has("--dry-run", "-h", "--help"):
        return Outcome()
    if action == "install":
        return install(command, environment, rest, is_uv=is_uv)
    if action == "sync":
        files = [*rest.options, *(("-r", word) for word in rest.operands), ("--no-deps", command.words[0])]
        return install(command, environment, Arguments(files, []), is_uv=True, removes_others=True)
    if action == "uninstall":
        entries = ManifestBuilder(command, is_uv=is_uv).read(rest).requirements
        command.add_step(environment, Uninstall(command.place, frozenset(entry.name for entry in entries)))
    elif action in ("wheel", "download"):
        manifest = ManifestBuilder(command, is_uv=False).read(with_settings(command, rest, is_uv=False))
        folder = rest.last("-w", "--wheel-dir", "-d", "--dest") or "dist"
        if isinstance(earlier := command.session.content(folder), BuiltWheels):
            manifest.entries = [*earlier.manifest.entries, *manifest.entries]
            manifest.indexes += [index for index in earlier.manifest.indexes if index not in manifest.indexes]
        builds = command.build_settings() if action == "wheel" else None
        command.session.write(folder, BuiltWheels(manifest, builds, command.session.place))
    elif action == "config" and len(rest.operands) == 3 and rest.values[0] == "set":
        command.stage.settings = {**command.stage.settings, rest.values[1]: (rest.operands[2],)}
    elif action not in _OTHER_ACTIONS:
        return command.unread(f"gpumatrix does not know the subcommand {action}")
    return Outcome(None if action in ("show", "check") else True)


def install(
    command: Command, environment: Environment, given: Arguments, *, is_uv: bool = False, removes_others: bool = False
) -> Outcome:
    if not given.operands and not given.has("-r", "--requirement", "--requirements", "-e", "--editable"):
        return command.unread("it names no package", "If an ARG names the packages, give its value with --build-arg.")
    arguments = with_settings(command, given, is_uv=is_uv)
    manifest = (builder := ManifestBuilder(command, is_uv=is_uv)).read(arguments)
    named = {entry.name for entry in manifest.requirements}
    if "pip" in named:
        get_pip(command, environment)
    manifest.entries = [entry for entry in manifest.entries if entry.name not in _TOOLS]
    upgraded = {word.value for word in arguments.all("-P", "--upgrade-package", "--reinstall-package")}
    upgrades = arguments.has("-U", "--upgrade")
    is_eager = upgrades and (is_uv or arguments.last("--upgrade-strategy") == "eager")
    folder = arguments.last("--prefix", "-t", "--target") or ""
    if Text.plain(folder).is_known and folder not in ("", "/usr/local", environment.prefix):
        new = Environment(command.session.path(folder), environment.python, command.place, is_virtual=True)
        environment = command.stage.environments.get(new.executable, new)
    step = PipInstall(
        command.place,
        manifest,
        frozenset(map(canonicalize_name, upgraded | (named if upgrades else set()))),
        is_eager or arguments.has("--force-reinstall", "-I", "--ignore-installed"),
        removes_others,
        command.session.path("~/.local") if arguments.has("--user") else None,
        command.session.may_fail,
    )
    if builder.built and builder.built.builds:
        step = replace(step, builds=builder.built.builds, instruction=builder.built.instruction, is_prebuilt=True)
    if manifest.requirements:
        command.add_step(environment, step)
    return Outcome()


def environment_named(command: Command, text: str) -> Environment:
    """Return the environment that a --python option means: a path, a program or a version."""
    in_folder = command.session.environment_of(f"{text}/bin/python")
    return in_folder or environment_for(command, f"python{python_version(text)}" if text[:1].isdigit() else text)


def new_environment(command: Command, path: str, version: str | None, base: Environment | None = None) -> Environment:
    """Add a virtual environment. With `base`, it sees the packages of that environment."""
    new = Environment(command.session.path(path), version, command.place, is_virtual=True)
    new = replace(new, image=base.image, steps=base.steps, installed=base.installed) if base else new
    return command.stage.add_environment(new, *programs_of(version))


def venv(command: Command, base: Environment) -> Outcome:
    arguments = Arguments.parse(command.words[1:], ("-p", "--python", "--prompt"))
    base = environment_named(command, other) if (other := arguments.last("-p", "--python")) else base
    for path in arguments.values:
        new_environment(command, path, base.python, base if arguments.has("--system-site-packages") else None)
    return Outcome()
