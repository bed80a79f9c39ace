"""Follows conda, mamba, micromamba and pixi, and the installers of Miniconda and Miniforge."""

import re
from dataclasses import replace
from pathlib import Path

from gpumatrix.dependencies.dockerfile.command import Arguments, Command, Outcome, Session
from gpumatrix.dependencies.dockerfile.pip_commands import python_version
from gpumatrix.dependencies.dockerfile.stage import CondaStep, Environment, ProjectInstall, Uninstall, programs_of
from gpumatrix.dependencies.dockerfile.text import Text, Word
from gpumatrix.dependencies.files import read_manifest
from gpumatrix.dependencies.gpu_hints import names_gpu_software
from gpumatrix.dependencies.manifest import ChannelEntry, CondaPart, Manifest
from gpumatrix.dependencies.match_specs import conda_entry
from gpumatrix.errors import InputError
from gpumatrix.model.conda import CONDA_FORGE

CONDA_INSTALLER = re.compile(r"(mini|ana)conda|(mini|mamba)forge", re.I)
WITH_VALUE = (
    *("-n", "--name", "-p", "--prefix", "-c", "--channel", "-f", "--file", "-r", "--root-prefix", "--solver"),
    *("--clone", "--repodata-fn", "--cwd", "-s", "--shell", "--channel-priority", "--rc-file", "--log-level"),
)
# These manage environments. They take no part in what runs on the GPU.
_TOOLS = re.compile(r"(conda|mamba|micromamba|anaconda-client|boa)(-.*)?")


def run_installer(command: Command, name: str) -> Outcome:
    """Follow the installer of Miniconda or Miniforge, whose file name is `name`."""
    is_forge = "forge" in name.lower()
    usual = "~/miniforge3" if is_forge else "~/anaconda3" if "anaconda3" in name.lower() else "~/miniconda3"
    prefix = command.session.path(Arguments.parse(command.words[1:], ("-p",)).last("-p") or usual)
    version = re.search(r"py3(\d+)_", name)
    new = Environment(prefix, f"3.{version[1]}" if version else None, command.place, is_conda=True)
    command.stage.add_environment(new, *programs_of(new.python), "conda", "mamba")
    command.stage.conda_root, command.stage.conda_channel = prefix, CONDA_FORGE if is_forge else "defaults"
    return Outcome()


def _root(session: Session) -> str:
    return session.stage.conda_root or session.value("MAMBA_ROOT_PREFIX") or session.path("~/micromamba")


def prefix_of(session: Session, name: str) -> str:
    """Return the folder of the conda environment with this name or path."""
    return session.path(name) if "/" in name else _root(session) if name == "base" else f"{_root(session)}/envs/{name}"


def environment_named(session: Session, arguments: Arguments) -> Environment | None:
    """Return the conda environment that --name or --prefix chooses, or else the active one, if that exists."""
    return session.stage.environment_at(f"{_prefix(session, arguments)}/bin/python")


def _prefix(session: Session, arguments: Arguments, name_in_file: str | None = None) -> str:
    if path := arguments.last("-p", "--prefix"):
        return session.path(path)
    name = arguments.last("-n", "--name") or name_in_file
    return prefix_of(session, name) if name else session.value("CONDA_PREFIX") or _root(session)


def activate(session: Session, name: str) -> None:
    if environment := session.stage.environment_at(f"{prefix_of(session, name)}/bin/python"):
        session.activate(environment)


def pixi(command: Command) -> Outcome:
    """Follow `pixi install`, and `pixi run`, which installs the environment if it is absent."""
    session, arguments = command.session, Arguments.parse(command.words[1:], ("-e", "--environment", "--manifest-path"))
    action, name = "".join(arguments.values[:1]), arguments.last("-e", "--environment") or "default"
    prefix = session.path(f".pixi/envs/{name}")
    if action in ("add", "remove", "update", "upgrade"):
        return command.unread("it changes the workspace during the build")
    if action not in ("install", "run") or session.stage.environment_at(f"{prefix}/bin/python"):
        return Outcome()
    files = map(session.content, [arguments.last("--manifest-path") or "pixi.toml", "pyproject.toml"])
    if not (file := next((file for file in files if isinstance(file, Path)), None)):
        return command.unread("its workspace is not a file that was copied from the build context")
    environment = Environment(prefix, None, command.place, is_conda=True, has_python=False)
    session.stage.add_environment(environment, *programs_of(None))
    command.add_step(environment, ProjectInstall(command.place, file, environment="" if name == "default" else name))
    return Outcome()


def conda(command: Command) -> Outcome:
    session, arguments = command.session, Arguments.parse(command.words[1:], WITH_VALUE)
    if root := arguments.last("-r", "--root-prefix"):
        session.stage.conda_root = session.path(root)
    operands = arguments.operands[1:] if arguments.values[:1] == ["env"] else arguments.operands
    action, rest = "".join(word.value for word in operands[:1]), replace(arguments, operands=operands[1:])
    if action == "activate":
        activate(session, "".join(rest.values[:1]) or "base")
    elif action == "config":
        _configure(command, rest)
    elif action in ("create", "install", "update", "upgrade") and not arguments.has("--dry-run", "-d"):
        _install(command, action, rest, is_env_command=arguments.values[:1] == ["env"])
    elif action in ("remove", "uninstall") and (environment := environment_named(session, rest)):
        command.add_step(environment, Uninstall(command.place, frozenset(rest.values), by_conda=True))
    elif not Text.plain(action).is_known:
        return command.unread("its arguments are known only during the build")
    return Outcome()


def _configure(command: Command, arguments: Arguments) -> None:
    if "channels" in arguments.values[:-1]:
        present, new = command.stage.settings.get("conda.channels", ()), arguments.operands[-1]
        others = tuple(word for word in present if word.value != new.value)
        verbs = {name.removeprefix("--") for name, _ in arguments.options} | {arguments.values[0]}
        channels = (*others, new) if "append" in verbs else others if "remove" in verbs else (new, *others)
        command.stage.settings = {**command.stage.settings, "conda.channels": channels}


def _install(command: Command, action: str, arguments: Arguments, *, is_env_command: bool) -> None:
    session, stage = command.session, command.stage
    manifest = Manifest(session.build.file, "pip")
    part, name = CondaPart(adds_users_channels=False), None
    if arguments.has("--clone", "--no-deps"):
        command.unread("gpumatrix does not apply conda's options --clone and --no-deps")
    default_file = [Word(Text.plain("environment.yml"), command.words[0].written)] if is_env_command else []
    for word in arguments.all("-f", "--file") or (default_file if not arguments.operands else []):
        if not isinstance(file := session.content(word.value), Path) or not file.is_file():
            command.unread(
                f"{session.path(word.value)} is not a file that was copied from the build context", word=word
            )
            return
        manifest = (
            read_manifest(file, session.build.texts, session.build.platform)
            if _is_whole_file(file, session)
            else manifest
        )
        part = replace(manifest.conda, adds_users_channels=False) if manifest.conda else part
        lines = session.read(word.value).lines()
        if manifest.file != file:
            _add_specs(command, part, [Word(line, line) for line in lines if not line.value.lstrip().startswith("#")])
        names = (re.match(r"""name: *["']?([\w.-]+)""", line.value) for line in lines)
        name = next((found[1] for found in names if found), name)
    _add_specs(
        command, part, [word for word in arguments.operands if not _TOOLS.fullmatch(word.value.partition("=")[0])]
    )
    part.channels = _channels(command, arguments, part)
    if override := session.value("CONDA_OVERRIDE_CUDA"):
        part.virtual_packages = {"__cuda": override}
    manifest.conda = part
    prefix = _prefix(session, arguments, name)
    environment = stage.environment_at(f"{prefix}/bin/python") if action != "create" else None
    environment = environment or Environment(prefix, None, command.place, is_conda=True, has_python=False)
    packages = environment.installed.packages if environment.installed else ()
    if arguments.has("--all") and (environment.steps or any(names_gpu_software(found.name) for found in packages)):
        command.unread("it is not known which packages it would update")
    if asked := next((entry for entry in part.entries if entry.name == "python"), None):
        has_packages = environment.steps or (environment.installed and environment.installed.packages)
        if has_packages and environment.python and python_version(asked.version) not in (None, environment.python):
            command.unread("it changes the version of Python, so the packages installed before may be lost")
        environment = replace(
            environment,
            python=None if re.search("[<>|]", asked.version) else python_version(asked.version),
            has_python=False,
        )
    stage.add_environment(environment, *programs_of(environment.python))
    if part.entries or manifest.entries or manifest.file != session.build.file:
        command.add_step(environment, CondaStep(command.place, manifest))


def _is_whole_file(file: Path, session: Session) -> bool:
    """Return whether a file is an environment or a lock, and not a plain list of specs."""
    return file.suffix in (".yml", ".yaml") or "@EXPLICIT" in session.build.texts.of(file)


def _add_specs(command: Command, part: CondaPart, words: list[Word]) -> None:
    for word in words:
        try:
            if word.is_known:
                part.entries = [
                    *part.entries,
                    conda_entry(word.value, command.place_of(word), command.session.build.texts),
                ]
            else:
                command.unread("one of its requirements is known only during the build", word=word)
        except InputError as error:
            command.unread(error.problem, error.next_step, word)


def _channels_in_files(command: Command) -> list[Word]:
    """List the channels in the .condarc files that the Dockerfile has copied or written."""
    texts = map(command.session.read, ("~/.condarc", f"{_root(command.session)}/.condarc", "/etc/conda/.condarc"))
    lists = (found for text in texts for found in text.matches(r"(?m)^channels:.*\n?(?:[ \t]*-.*\n?)*"))
    return [
        Word(name, name) for found in lists for name in found.matches(r"""(?:(?<=[-,] )|(?<=[\["']))\w[^\s,\]"']*""")
    ]


def _channels(command: Command, arguments: Arguments, part: CondaPart) -> list[ChannelEntry]:
    """List the channels of an install by priority. The image's own settings take the place of the user's."""
    words = arguments.all("-c", "--channel")
    in_files = _channels_in_files(command)
    configured = [*command.stage.settings.get("conda.channels", ()), *in_files]
    if unknown := next((word for word in (*words, *configured) if not word.is_known), None):
        command.unread("one of its channels is known only during the build", word=unknown)
    channels = [*(ChannelEntry(word.value, command.place_of(word)) for word in words if word.is_known), *part.channels]
    if not arguments.has("--override-channels") and "nodefaults" not in [channel.name for channel in channels]:
        channels += [ChannelEntry(word.value, command.place_of(word)) for word in configured if word.is_known]
        usual = CONDA_FORGE if command.program == "micromamba" else command.stage.conda_channel
        channels += [] if in_files else [ChannelEntry(usual, command.place)]
    first = {channel.name: channel for channel in reversed(channels) if channel.name != "nodefaults"}
    return [channel for channel in channels if first.get(channel.name) is channel]
