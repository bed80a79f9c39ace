"""Defines a shell command as gpumatrix follows it, and the state of the shell that runs it."""

import posixpath
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpumatrix.dependencies.build_settings import NO_ISOLATION, package_names, pip_isolates
from gpumatrix.dependencies.dockerfile.container_files import Content
from gpumatrix.dependencies.dockerfile.stage import Environment, Stage, Step, Uninstall, UnreadLine
from gpumatrix.dependencies.dockerfile.text import UNKNOWN, UNKNOWN_TEXT, Text, Word
from gpumatrix.dependencies.manifest import Place
from gpumatrix.dependencies.texts import Texts
from gpumatrix.model.platforms import Platform
from gpumatrix.model.source_build import EVERY_PACKAGE, BuildSettings, build_variables
from gpumatrix.system.user_settings import is_true

_SHOWN_CHARACTERS = 100
_BUILD_OPTIONS = ("-C", "--config-setting", "--config-settings", "--global-option", "--build-option")


@dataclass
class Build:
    """What all the stages of one Dockerfile share."""

    file: Path
    texts: Texts
    platform: Platform
    # The word behind each requirement, index and channel, by its place and value, so that it can be edited.
    words: dict[tuple[Place, str], Word] = field(default_factory=dict)
    commands: int = 0  # how many have been followed
    python_variables: dict[str, Text] | None = None  # those of the last program that may be the user's application


@dataclass
class Session:
    """One shell process of a RUN instruction."""

    build: Build
    stage: Stage
    place: Place
    variables: dict[str, Text]
    workdir: str
    is_certain: bool = True  # False under a condition that cannot be decided
    depth: int = 0
    functions: dict[str, Text] = field(default_factory=dict)
    has_exited: bool = False
    may_fail: bool = False  # True before a `||` that lets the build go on

    def child(self) -> "Session":
        """Return a subshell, whose variables and folder are its own."""
        return replace(self, variables=dict(self.variables), functions=dict(self.functions), depth=self.depth + 1)

    def value(self, name: str) -> str:
        return self.variables[name].value if name in self.variables else ""

    def assign(self, name: str, value: Text) -> None:
        self.variables[name] = value if self.is_certain else UNKNOWN_TEXT

    def path(self, path: str) -> str:
        """Return the absolute path in the image for a command's argument."""
        path = re.sub(r"^~(?=/|$)", lambda _: self.value("HOME"), path)
        return re.sub("^//", "/", posixpath.normpath(posixpath.join(self.workdir, path)))

    def content(self, path: str) -> Content | None:
        return None if UNKNOWN in self.path(path) else self.stage.files.at(self.path(path))

    def read(self, path: str) -> Text:
        return self.stage.files.text_at(self.path(path), self.build.texts)

    def write(self, path: str, content: Content) -> None:
        self.stage.files = self.stage.files.with_file(self.path(path), content if self.is_certain else UNKNOWN_TEXT)

    def which(self, program: str) -> str | None:
        """Return the path of a Python, pip or conda program, or None if the image is not known to have it."""
        if "/" in program:
            return self.path(program) if self.stage.environment_at(self.path(program)) else None
        return self.stage.which(program, self.value("PATH"))

    def environment_of(self, program: str) -> Environment | None:
        return self.stage.environment_at(self.which(program) or "")

    def activate(self, environment: Environment) -> None:
        self.assign("CONDA_PREFIX" if environment.is_conda else "VIRTUAL_ENV", Text.plain(environment.prefix))
        self.variables["PATH"] = Text.plain(f"{environment.prefix}/bin:{self.value('PATH')}")


@dataclass(frozen=True)
class Outcome:
    """Whether a command succeeds, if that is known, and what it prints."""

    succeeds: bool | None = True
    output: Content = UNKNOWN_TEXT
    is_test: bool = False  # it is run to find something out, so it may well fail in a build that works

    @property
    def text(self) -> Text:
        return self.output if isinstance(self.output, Text) else UNKNOWN_TEXT


@dataclass(frozen=True)
class Command:
    """A simple command, after expansion."""

    session: Session
    words: Sequence[Word]
    input: Content | None = None

    @property
    def program(self) -> str:
        return posixpath.basename(self.words[0].value)

    @property
    def values(self) -> list[str]:
        """Return the arguments as strings."""
        return [word.value for word in self.words[1:]]

    @property
    def place(self) -> Place:
        return self.words[0].place or self.session.place

    @property
    def stage(self) -> Stage:
        return self.session.stage

    def place_of(self, word: Word) -> Place:
        """Return the line of an argument, and remember the argument so that a fix can edit it."""
        place = word.place or self.place
        self.session.build.words[place, word.value] = word
        return place

    def unread(self, reason: str, next_step: str = "", word: Word | None = None) -> Outcome:
        """Record that gpumatrix cannot follow this command, although it may change the image's GPU software."""
        written = dict.fromkeys(word.written for word in self.words)
        shown = " ".join(" ".join(text.value for text in written).replace(UNKNOWN, "...").split())
        shown = shown if len(shown) <= _SHOWN_CHARACTERS else f"{shown[:_SHOWN_CHARACTERS].rpartition(' ')[0]} ..."
        place = (word and word.place) or self.place
        self.stage.unread += (UnreadLine(place, shown, reason.replace(UNKNOWN, "..."), next_step),)
        return Outcome()

    def build_settings(self) -> BuildSettings:
        """Return how this command, if it is an installer, would build a package that has no wheel."""
        variables = {name: text.value for name, text in self.session.variables.items() if text.is_known}
        arguments = Arguments.parse(self.words[1:], (f"--{NO_ISOLATION}-package", *_BUILD_OPTIONS))
        unisolated = [word.value for word in arguments.all(f"--{NO_ISOLATION}-package")]
        is_isolated = pip_isolates(variables.get("PIP_NO_BUILD_ISOLATION", "")) and not arguments.has(
            f"--{NO_ISOLATION}"
        )
        if not is_isolated or is_true(variables.get("UV_NO_BUILD_ISOLATION", "")):
            unisolated.append(EVERY_PACKAGE)
        options = [
            f"{name}={word.value}" if name.endswith("-option") else word.value
            for name, word in arguments.options
            if name in _BUILD_OPTIONS
        ]
        return BuildSettings(
            package_names(unisolated),
            variables={EVERY_PACKAGE: build_variables(variables)},
            arguments={EVERY_PACKAGE: options},
            compilers=self.stage.known_compilers,
        )

    def add_step(self, environment: Environment, step: Step) -> None:
        if not isinstance(step, Uninstall) and not step.instruction:
            step = replace(step, builds=self.build_settings(), instruction=self.session.place)
        if self.session.is_certain:
            self.stage.add_step(environment, step)
        else:
            self.unread("whether it runs depends on a condition that is known only during the build")


@dataclass(frozen=True)
class Arguments:
    """A command's arguments, sorted into options and operands."""

    options: Sequence[tuple[str, Word]]  # an option that takes no value is paired with itself
    operands: Sequence[Word]

    @classmethod
    def parse(
        cls, words: Sequence[Word], with_value: Collection[str], *, stops_at_operand: bool = False
    ) -> "Arguments":
        """Parse arguments as getopt does. `with_value` lists the short and long options that take a value."""
        options: list[tuple[str, Word]] = []
        operands: list[Word] = []
        rest = iter(words)
        for word in rest:
            value = word.value
            if value == "--":
                operands += rest
            elif not value.startswith("-") or value == "-":
                operands += [word, *rest] if stops_at_operand else [word]
            elif value.startswith("--"):
                name, has_value, _ = value.partition("=")
                given = word.after(len(name) + 1) if has_value else word
                options.append((name, next(rest, word) if name in with_value and not has_value else given))
            else:
                for at, letter in enumerate(value[1:], 2):
                    if f"-{letter}" in with_value:
                        attached = word.after(at + value.startswith("=", at))
                        options.append((f"-{letter}", attached if value[at:] else next(rest, word)))
                        break
                    options.append((f"-{letter}", word))
        return cls(options, operands)

    def all(self, *names: str) -> list[Word]:
        return [word for name, word in self.options if name in names]

    def has(self, *names: str) -> bool:
        return bool(self.all(*names))

    def last(self, *names: str) -> str | None:
        return next((word.value for word in reversed(self.all(*names))), None)

    @property
    def values(self) -> list[str]:
        return [word.value for word in self.operands]
