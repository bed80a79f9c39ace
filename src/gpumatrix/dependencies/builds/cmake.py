"""Reads a project's CMakeLists.txt files, to learn whether and for which architectures they compile CUDA code."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from gpumatrix.dependencies.builds.nvcc_flags import architectures_in, has_ptx
from gpumatrix.dependencies.builds.tree import SourceTree

TOP = "CMakeLists.txt"
_COMMAND = re.compile(r"""^[ \t]*(\w+)[ \t]*\(((?:[^()"]|"[^"]{0,500}"|\([^()]{0,500}\)){0,2000})\)""", re.M)
_CUDA_OPTION = re.compile(
    r"(?im)^[ \t]*option[ \t]*\(\s*((?:[a-z]+_){0,3}(?:CUDA|CUBLAS))\s+\"[^\"]{0,300}\"\s*(\w*)\s*\)"
)
_FALSE = ("", "0", "OFF", "NO", "FALSE", "N", "NOTFOUND")
_FOUND_VARIABLES = ("CMAKE_CUDA_COMPILER", "CUDA_FOUND", "CUDAToolkit_FOUND")
_ARCHITECTURES = "CMAKE_CUDA_ARCHITECTURES"
_BLOCKS = ("foreach", "while", "function", "macro")


@dataclass
class CMakeReading:
    """What CMake would do. `variables` starts with the -D options, and holds None for a value that is not known."""

    tree: SourceTree
    variables: dict[str, str | None]
    has_nvcc: bool
    cuda_at: str = ""  # the file and line that certainly enable CUDA
    may_have_cuda: bool = False
    minimum_cuda: str | None = None
    uses_torch: bool = False
    _flags: list[str | None] = field(default_factory=list)  # nvcc's options for architectures; None if unknown
    _of_targets: list[str | None] = field(default_factory=list)  # each target's own list of architectures
    _given: frozenset[str] = frozenset()
    _seen: set[str] = field(default_factory=set)

    @property
    def architectures(self) -> list[str] | None:
        """Return the listed architectures, or None if they are computed."""
        matches = [re.fullmatch(r"(\d+[af]?)(-real|-virtual)?", item or "") for item in self._listed]
        if not all(matches) or None in self._flags:
            return None
        return [*(match[1] for match in matches if match), *architectures_in(" ".join(filter(None, self._flags)))]

    @property
    def has_ptx(self) -> bool:
        by_list = any(item and not item.endswith("-real") for item in self._listed)
        return by_list or any(map(has_ptx, filter(None, self._flags)))

    @property
    def _listed(self) -> list[str | None]:
        """The entries of every list of architectures. None stands for a list that is not known."""
        lists = [self.variables.get(_ARCHITECTURES, ""), *self._of_targets]
        return [item for text in lists for item in ([None] if text is None else filter(None, text.split(";")))]

    def read(self, file: str, *, is_certain: bool | None = True) -> None:
        self._seen.add(file)
        text = re.sub(r"(?m)(^|\s)#.*", r"\1", self.tree.texts.get(file, ""))
        # For each open block: whether its current branch runs, and whether an earlier one did.
        blocks: list[tuple[bool | None, bool | None]] = [(is_certain, False)]
        for match in _COMMAND.finditer(text):
            name, words = match[1].lower(), [word.strip('"') for word in re.findall(r'"[^"]*"|[^\s"]+', match[2])]
            if name == "if" or name in _BLOCKS:
                blocks.append((self._condition(words) if name == "if" else None, False))
            elif name in ("elseif", "else") and len(blocks) > 1:
                is_taken = _any(blocks[-1])
                blocks[-1] = _all([_not(is_taken), name == "else" or self._condition(words)]), is_taken
            elif name.removeprefix("end") in ("if", *_BLOCKS) and len(blocks) > 1:
                blocks.pop()
            elif words and (runs := _all([runs for runs, _ in blocks])) is not False:
                self._command(name, words, f"{file}:{text.count(chr(10), 0, match.start()) + 1}", runs)

    def _command(self, name: str, words: Sequence[str], place: str, runs: bool | None) -> None:
        first, is_toolkit = words[0], name == "find_package" and words[0] in ("CUDA", "CUDAToolkit")
        if (name in ("project", "enable_language") and "CUDA" in words) or (is_toolkit and "REQUIRED" in words):
            self.cuda_at, self.may_have_cuda = self.cuda_at or (place if runs else ""), True
        self._note_architectures(name, words, runs)
        if is_toolkit or (name, first) == ("check_language", "CUDA"):
            self.variables |= dict.fromkeys(_FOUND_VARIABLES, str(self.has_nvcc))
            if runs and words[1:] and re.fullmatch(r"\d+(\.\d+)*", words[1]):
                self.minimum_cuda = words[1]
        elif name.startswith("cuda_add_"):
            self.cuda_at, self.may_have_cuda = self.cuda_at or (place if runs else ""), True
        elif (name, first) == ("find_package", "Torch"):
            self.uses_torch |= bool(runs)
        elif name == "option" and first not in self.variables:
            self.variables[first] = self._expanded([*words, "OFF", "OFF"][2])
        elif name in ("set", "list") and not ("CACHE" in words and "FORCE" not in words and first in self._given):
            value = ";".join(words[1 : words.index("CACHE") if "CACHE" in words else None])
            target = words[1] if name == "list" and words[1:] else first
            self.variables[target] = self._expanded(value) if runs and name == "set" else None
        elif name == "include":
            self._include(posixpath.basename(first).removesuffix(".cmake") + ".cmake", place, runs)
        elif name == "add_subdirectory":
            file = posixpath.normpath(posixpath.join(posixpath.dirname(place.rpartition(":")[0]), first, TOP))
            if file in self.tree.texts and file not in self._seen:
                self.read(file, is_certain=runs)

    def _include(self, name: str, place: str, runs: bool | None) -> None:
        """Follow the project's nearest file of that name. CMake's own modules are not in the tree."""
        files = [file for file in self.tree.texts if posixpath.basename(file) == name]
        file = max(files, key=lambda file: (len(posixpath.commonpath([file, place])), -len(file)), default=None)
        if file and file not in self._seen:
            self.read(file, is_certain=runs)
        elif "$" in name:  # it may be any file, and so may choose the architectures
            self._flags.append(None)

    def _note_architectures(self, name: str, words: Sequence[str], runs: bool | None) -> None:
        if "CUDA_ARCHITECTURES" in words[1:-1]:  # a target's property
            rest = words[words.index("CUDA_ARCHITECTURES", 1) + 1 :]
            listed = ";".join(takewhile(lambda word: word[:1].isdigit(), rest)) or self._expanded(rest[0])
            if rest[0] != f"${{{_ARCHITECTURES}}}":
                self._of_targets.append(listed if runs else None)
        elif name != "message" and re.search(
            r"gencode|generate-code|(?<!\w)-arch[= ](sm|compute|native|\$)", text := " ".join(words)
        ):
            is_literal = architectures_in(text) and not re.search(r"(sm_|compute_|arch=)\$", text)
            self._flags.append(text if runs and is_literal else None)

    def _expanded(self, word: str) -> str | None:
        reference = re.fullmatch(r"\$\{(\w+)\}", word)
        return self.variables.get(reference[1]) if reference else None if "$" in word else word

    def _condition(self, words: Sequence[str]) -> bool | None:
        if any("(" in word for word in words):
            return None
        alternatives = (part.split(" AND ") for part in " ".join(words).split(" OR "))
        return _any([_all([self._test(test.split()) for test in tests]) for tests in alternatives])

    def _test(self, words: Sequence[str]) -> bool | None:
        match words:
            case ["NOT", *rest] if rest[:1] != ["NOT"]:
                return _not(self._test(rest))
            case ["DEFINED", name] if name == _ARCHITECTURES or name in self.variables:
                return name in self.variables
            case [name] if (value := self.variables.get(name.strip("${}"))) is not None:
                return value.upper() not in _FALSE
        return None


def read_cmake(tree: SourceTree, defines: Mapping[str, str], *, has_nvcc: bool, is_windows: bool) -> CMakeReading:
    """Follow the project's CMake files, given the values of its -D options."""
    platform = {"WIN32": is_windows, "MSVC": is_windows, "UNIX": not is_windows, "APPLE": False, "SKBUILD": True}
    variables: dict[str, str | None] = {**{name: str(value) for name, value in platform.items()}, **defines}
    reading = CMakeReading(tree, variables, has_nvcc, _given=frozenset(defines))
    reading.read(TOP)
    # An option's code is often behind functions that are not followed, so its name has to tell what it does.
    for name, place, _ in cuda_options(tree):
        if defines.get(name, "").upper() not in _FALSE:
            reading.cuda_at = reading.cuda_at or place
    return reading


def cuda_options(tree: SourceTree) -> Iterator[tuple[str, str, bool]]:
    """Yield the name, the place and the default of each option that has a name such as USE_CUDA."""
    for file in sorted((file for file in tree.texts if file.endswith(TOP)), key=lambda file: file.count("/")):
        for match in _CUDA_OPTION.finditer(text := tree.texts[file]):
            yield match[1], f"{file}:{text.count(chr(10), 0, match.start()) + 1}", match[2].upper() not in _FALSE


def defines_in(arguments: str) -> dict[str, str]:
    """Return the variables that CMake's arguments, or scikit-build's config settings, define."""
    pattern = r"""(?:-D\s*|cmake\.define\.)(\w+)(?::\w+)?=["']?((?:[^\s;"']|;(?=\d))*)"""
    return dict(re.findall(pattern, arguments))


def _not(value: bool | None) -> bool | None:
    return None if value is None else not value


def _all(values: Sequence[bool | None]) -> bool | None:
    return False if False in values else None if None in values else True


def _any(values: Sequence[bool | None]) -> bool | None:
    return True if True in values else None if None in values else False
