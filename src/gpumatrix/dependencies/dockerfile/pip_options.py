"""Turns the arguments and variables of `pip install` or `uv pip install` into a Manifest."""

import configparser
import posixpath
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from gpumatrix.dependencies.dockerfile.command import Arguments, Command
from gpumatrix.dependencies.dockerfile.container_files import BuiltWheels, Download
from gpumatrix.dependencies.dockerfile.text import Text, Word
from gpumatrix.dependencies.entries import entry_or_location
from gpumatrix.dependencies.manifest import Index, Manifest, Place, Role
from gpumatrix.dependencies.pyproject import PROJECT_FILES
from gpumatrix.dependencies.requirements import SWITCHES, Reader
from gpumatrix.errors import InputError
from gpumatrix.frameworks.builds import BACKEND_SETTING, public_address
from gpumatrix.system.secrets import redact
from gpumatrix.system.user_settings import is_true

_FILES: dict[str, Role] = {
    **dict.fromkeys(("-r", "--requirement", "--requirements"), "requirement"),
    **dict.fromkeys(("-c", "--constraint", "--constraints"), "constraint"),
    **dict.fromkeys(("--override", "--overrides"), "override"),
}
_INDEXES = {
    **dict.fromkeys(("-i", "--index-url", "--default-index"), "--index-url"),
    **dict.fromkeys(("--extra-index-url", "--index"), "--extra-index-url"),
    **dict.fromkeys(("-f", "--find-links"), "--find-links"),
}
_AS_IN_FILES = ("--only-binary", "--no-binary", "--all-releases", "--only-final", "--trusted-host")
_UV_SETTINGS = ("--index-strategy", "--prerelease", "--resolution", "--exclude-newer", "--fork-strategy")
_NOT_APPLIED = ("--platform", "--python-version", "--python-platform", "--abi", "--group", "--exclude", "--excludes")
_HARMLESS = """-b -C -p -P -t -w -d
    --allow-insecure-host --build-constraint --build-constraints --build-option --cache-dir
    --cert --client-cert --color --config-file --config-setting --config-settings --default-timeout --dest --directory
    --exists-action --extra --global-option --install-option --keyring-provider --link-mode --log --no-binary-package
    --no-build-isolation-package --prefix --progress-bar --project --proxy --python --python-preference
    --refresh-package --reinstall-package --report --resume-retries --retries --root --root-user-action --src --target
    --timeout --upgrade-package --upgrade-strategy --use-deprecated --use-feature --wheel-dir"""
WITH_VALUE = frozenset(
    {*_FILES, *_INDEXES, *_AS_IN_FILES, *_UV_SETTINGS, *_NOT_APPLIED, *_HARMLESS.split()}
    | {"-e", "--editable", f"--{BACKEND_SETTING}", "--uploaded-prior-to"}
)
_FROM_SETTINGS = (*_FILES, *_INDEXES, *_AS_IN_FILES, *_UV_SETTINGS, f"--{BACKEND_SETTING}")
_CONFIG_FILES = ("/etc/pip.conf", "~/.pip/pip.conf", "~/.config/pip/pip.conf")
_UV_CONFIG_FILES = ("uv.toml", "~/.config/uv/uv.toml", "/etc/uv/uv.toml")
_COPY_IT = "Copy the file from the build context, or name that folder with --context."


def with_settings(command: Command, arguments: Arguments, *, is_uv: bool) -> Arguments:
    """Put the options that the image's pip.conf and its PIP_ or UV_ variables give before those of the command."""
    prefix, session = "UV_" if is_uv else "PIP_", command.session
    settings = {} if is_uv else dict(_pip_configuration(command))
    for path in _UV_CONFIG_FILES if is_uv else ():
        if re.search(r"(?m)^[^#\n]*(index|find-links|-backend)", session.read(path).value):
            command.unread(f"gpumatrix does not apply uv's settings in {path}", "Give them as options instead.")
    for name, value in session.variables.items():
        if name.startswith(prefix):
            settings[name.removeprefix(prefix).lower().replace("_", "-")] = value
    options: list[tuple[str, Word]] = []
    for key, value in settings.items():
        if f"--{key}" in _FROM_SETTINGS:
            options += [(f"--{key}", Word(part, part)) for part in value.matches(r"\S+")]
        elif f"--{key}" in (*SWITCHES, "--no-deps", "--user", "--upgrade") and is_true(value.value):
            options.append((f"--{key}", Word(value, value)))
    return replace(arguments, options=[*options, *arguments.options])


def _pip_configuration(command: Command) -> Iterator[tuple[str, Text]]:
    session = command.session
    for path in filter(session.content, (*_CONFIG_FILES, session.value("PIP_CONFIG_FILE") or _CONFIG_FILES[0])):
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read_string(session.read(path).value)
        except configparser.Error:
            command.unread(f"pip's settings in {path} cannot be read")
        for section in filter(parser.has_section, ("global", "install")):
            yield from ((key.replace("_", "-"), Text.plain(value)) for key, value in parser.items(section))
    for key, words in command.stage.settings.items():
        if key.startswith(("global.", "install.")):
            yield key.partition(".")[2].replace("_", "-"), words[-1].text


class ManifestBuilder:
    """Collects what one install command asks for. What cannot be read is recorded as an unread line."""

    def __init__(self, command: Command, *, is_uv: bool) -> None:
        self._command, self._session, self._texts = command, command.session, command.session.build.texts
        self.manifest = Manifest(command.session.build.file, "pip", installer="uv pip" if is_uv else "pip")
        self._reader = Reader(self.manifest, self._texts)
        self._has_built_wheels = False
        self.built: BuiltWheels | None = None  # the output of `pip wheel` that it installs

    def read(self, arguments: Arguments) -> Manifest:
        manifest = self.manifest
        for name, word in arguments.options:
            self._option(name, word)
        # pip reads the files after its own options, so that an index which a file names wins.
        for name, word in arguments.options:
            if name in _FILES:
                self.file(word, _FILES[name], [extra.value for extra in arguments.all("--extra")])
        for word in (*arguments.all("-e", "--editable"), *arguments.operands):
            self.requirement(word)
        manifest.is_complete |= arguments.has("--no-deps", "--no-dependencies") and not self._has_built_wheels
        if self._has_built_wheels:
            manifest.uv_settings.pop("no-index", None)
        distinct = {index.address: index for index in sorted(manifest.indexes, key=lambda i: i.kind == "default")}
        manifest.indexes = sorted(distinct.values(), key=lambda index: ("links", "default", "extra").index(index.kind))
        return manifest

    def _option(self, name: str, word: Word) -> None:
        command, manifest = self._command, self.manifest
        is_applied = name in _FROM_SETTINGS and name not in _FILES
        if name in _NOT_APPLIED:
            command.unread(f"gpumatrix does not apply the option {name}", word=word)
        elif is_applied and not word.is_known:
            command.unread(f"the value of {name} is known only during the build", word=word)
        elif _INDEXES.get(name) == "--find-links" and "://" not in word.value:
            self._local_links(word)
        elif (name in _INDEXES or name in _AS_IN_FILES) and word.value:
            value = re.sub(r"^[\w.-]+=(?=\w+://)", "", word.value)
            self._reader.line(f"{_INDEXES.get(name, name)} {shlex.quote(value)}", command.place_of(word))
        elif name in SWITCHES:
            self._reader.line(name, command.place)
        elif name in (*_UV_SETTINGS, "--uploaded-prior-to"):
            manifest.uv_settings[name[2:] if name in _UV_SETTINGS else "exclude-newer"] = word.value
        elif name == f"--{BACKEND_SETTING}" and word.value == "auto":
            command.unread("the build of PyTorch depends on the machine that builds the image", "Name the build.", word)
        elif name == f"--{BACKEND_SETTING}":
            options = {BACKEND_SETTING: word.value}
            manifest.indexes.append(Index(public_address(word.value), "extra", command.place_of(word), options=options))

    def _local_links(self, word: Word) -> None:
        content = self._session.content(word.value.removeprefix("file://"))
        if isinstance(content, BuiltWheels):
            self.built = content if content.builds else None
            self._has_built_wheels = True
            self.manifest.indexes += content.manifest.indexes
        elif isinstance(content, Path):
            self.manifest.indexes.append(Index(str(content.absolute()), "links", self._command.place_of(word)))
        else:
            self._has_built_wheels = True  # the unread line stands for its wheels
            self._command.unread(f"it is not known which wheels {word.value} holds", _COPY_IT, word)

    def file(self, word: Word, role: Role, extras: list[str]) -> None:
        is_input = word.value in ("-", "/dev/stdin")
        content = self._command.input if is_input else self._session.content(word.value)
        if isinstance(content, Path) and content.name in PROJECT_FILES:
            self._add(f"{content.parent.absolute()}[{','.join(extras)}]".removesuffix("[]"), word)
        elif isinstance(content, Path) and content.is_file():
            self._reader.file(content, role)
            self.manifest.end = Place(content) if role == "requirement" else self.manifest.end
        elif isinstance(content, Text) and content.is_known:
            for line in Text.joined(content.matches(r"(?:(?!\\\n)[\s\S])+")).lines():
                self._reader.line(line.value, line.place or self._command.place, role)
        else:
            self._not_found(word.value, word)

    def requirement(self, word: Word) -> None:
        if not word.is_known:
            self._command.unread("one of its requirements is known only during the build", word=word)
            return
        path = re.sub(r"\[[^]]*\]$", "", word.value)
        extras = word.value.removeprefix(path)
        is_path = re.match(r"[./~]|[\w.*-]+/|[^:@]*(\.(whl|zip|gz|tgz)|\*)$", path) and "://" not in path
        content = self._session.content(path) if is_path else None
        if is_path and "*" in posixpath.basename(path):
            content = self._session.content(posixpath.dirname(path))
        projects = (self._session.content(f"{path}/{name}") for name in PROJECT_FILES if is_path)
        content = next((file.parent for file in projects if isinstance(file, Path)), content)
        if not is_path:
            self._add(word.value, word)
        elif isinstance(content, BuiltWheels):
            self.built = content if content.builds else None
            self._has_built_wheels = not content.manifest.is_complete
            self.manifest.entries += content.manifest.entries
            self.manifest.indexes += [index for index in content.manifest.indexes if index not in self.manifest.indexes]
        elif isinstance(content, Path) and (files := _matching(content, posixpath.basename(path))):
            for file in files:
                self._add(f"{file.absolute()}{extras}", word)
        elif isinstance(content, Download) and content.address.endswith(".whl"):
            self._add(content.address, word)
        else:
            self._not_found(path, word)

    def _add(self, text: str, word: Word) -> None:
        place = self._command.place_of(word)
        try:
            entry = entry_or_location(text, place, self._texts, "requirement", self.manifest.file)
        except InputError as error:
            self._command.unread(error.problem, error.next_step, word)
            return
        if entry.folder and not self.manifest.file.is_absolute():
            entry = replace(entry, folder=_relative(entry.folder))
        self.manifest.entries.append(entry)

    def _not_found(self, path: str, word: Word) -> None:
        content = self._session.content(path)
        if isinstance(content, Download) or "://" in path:
            address = redact(content.address if isinstance(content, Download) else path)
            next_step = "Run `gpumatrix check` on that project, or `gpumatrix doctor` in the built image."
            self._command.unread(f"it installs from {address}, which was not fetched", next_step, word)
        elif isinstance(content, Text):
            self._command.unread(f"{path} is written or changed during the build", word=word)
        else:
            self._command.unread(f"{self._session.path(path)} is not a file or project that was copied", _COPY_IT, word)


def _matching(content: Path, name: str) -> list[Path]:
    """Return the archives or the project that a path means, where `content` is its folder if `name` has a wildcard."""
    if "*" in name:
        return sorted(content.glob(re.sub(r"\*+", "*", name)))
    return [content] if content.is_file() or any((content / file).is_file() for file in PROJECT_FILES) else []


def _relative(folder: Path) -> Path:
    return folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder
