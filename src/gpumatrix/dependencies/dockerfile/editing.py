"""Edits the words of a Dockerfile or a shell script. A value that comes from an ARG is changed in that ARG."""

import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from itertools import accumulate
from pathlib import Path

from packaging.requirements import Requirement

from gpumatrix.dependencies.dockerfile.text import LINE, Span, Text, Word
from gpumatrix.dependencies.edits import Editor, Unwritable, changed_requirement, may_edit
from gpumatrix.dependencies.manifest import CondaEntry, Entry, Manifest, Place
from gpumatrix.dependencies.texts import Texts

_TOKEN = re.compile(r"\d+(?:\.\d+)*|[A-Za-z]+|.", re.S)
_SPECIAL = re.compile(r"[\s<>|&;()*\[\]]")


class WordEditor(Editor):
    """An Editor that also edits requirements and options which are written as the arguments of a command."""

    def __init__(self, manifest: Manifest, texts: Texts, words: Mapping[tuple[Place, str], Word]) -> None:
        super().__init__(manifest, texts)
        self._words = words
        self._values: dict[Word, str] = {}
        self._additions: dict[Word, list[str]] = {}

    def set_word(self, word: Word, value: str) -> None:
        self._values[word] = value

    def change(self, entry: Entry, specifier: str, extras: set[str], hashes: Sequence[str] = ()) -> None:
        if word := self._word_of(entry):
            self.set_word(word, changed_requirement(entry, specifier, extras))
        else:
            super().change(entry, specifier, extras, hashes)

    def replace(self, place: Place, old: str, new: str) -> None:
        words = [word for (at, value), word in self._words.items() if at == place and old in value]
        if not words:
            super().replace(place, old, new)
        elif whole := next((word for word in words if word.value == old), None):
            is_addition = new.startswith(f"{old} ")  # conda's edits come as shell words
            first, *more = [old, *shlex.split(new[len(old) :])] if is_addition else shlex.split(new)
            self._additions.setdefault(whole, []).extend(more)
            if first != old:
                self.set_word(whole, first)
        else:
            for word in words:
                self.set_word(word, self._values.get(word, word.value).replace(old, new))

    def remove(self, entry: Entry | CondaEntry) -> None:
        if word := self._word_of(entry):
            self.set_word(word, "")
        else:
            super().remove(entry)

    def add(self, requirement: Requirement, near: Entry | None, hashes: Sequence[str] = ()) -> None:
        if not near and not self._manifest.end:
            near = next(filter(self._word_of, reversed(self._manifest.entries)), None)
        if near and (word := self._word_of(near)):
            self._additions.setdefault(word, []).append(str(requirement))
        else:
            super().add(requirement, near, hashes)

    def add_line(self, text: str, after: Place) -> None:
        if word := next(
            filter(None, (self._word_of(e) for e in self._manifest.entries[::-1] if e.place == after)), None
        ):
            self._additions.setdefault(word, []).extend(text.split())
        else:
            super().add_line(text, after)

    def done(self) -> Texts:
        texts = super().done()
        edits = [edit for word, value in self._values.items() for edit in self._rewritten(word, value)]
        for word, values in self._additions.items():
            last = word.written.spans[-1]
            end = Span("", last.place, last.column + len(last.text))
            edits.append((end, "".join(f"{self._separator(word)}{self._quoted(word, value)}" for value in values)))
        for span, new in sorted(dict(edits).items(), key=lambda edit: -edit[0].column):
            if not span.place or not may_edit(span.place.file, self._manifest):
                raise Unwritable
            texts = _with_span(texts, span, span.place, new)
        return texts

    def _word_of(self, entry: Entry | CondaEntry) -> Word | None:
        return self._words.get((entry.place, entry.written))

    def _rewritten(self, word: Word, value: str) -> Iterator[tuple[Span, str]]:
        """Yield the edits that give a word a new value, each as a span of a file and its new text."""
        needs_quotes = {*_SPECIAL.findall(value)} - {*_SPECIAL.findall(word.value)} and not _is_quoted(word)
        in_place = list(_differences(word.text, value)) if value and not needs_quotes else []
        if in_place and all(len(old.spans) == 1 and old.place for old, _ in in_place):
            yield from ((old.spans[0], new) for old, new in in_place)
        elif value != word.value:
            # A value that comes from --build-arg, or that is computed, is not the Dockerfile's to change.
            is_computed = any(span.text and not span.place for span in word.text.spans)
            if is_computed or len(word.written.spans) != 1 or word.written.value.startswith("-"):
                raise Unwritable
            yield word.written.spans[0], self._quoted(word, value) if value else ""

    def _before(self, word: Word) -> str:
        span = word.written.spans[0]
        return _lines(self._texts, span.place.file)[span.place.line - 1][: span.column] if span.place else ""

    def _separator(self, word: Word) -> str:
        return ", " if _is_quoted(word) and re.search(r'(\[|",)\s*$', self._before(word)) else " "

    def _quoted(self, word: Word, value: str) -> str:
        if not _SPECIAL.search(value) and self._separator(word) == " ":
            return value
        is_inside_quotes = self._before(word).count('"') % 2
        return f"'{value}'" if is_inside_quotes else f'"{value}"'


def _is_quoted(word: Word) -> bool:
    return word.written.value[:1] in ("'", '"') and word.written.value.endswith(word.written.value[0])


def _differences(old: Text, new: str) -> Iterator[tuple[Text, str]]:
    """Yield each part of `old` that differs from `new`, with its replacement. An insertion joins a neighbour."""
    old_tokens, new_tokens = _TOKEN.findall(old.value), _TOKEN.findall(new)
    starts = [0, *accumulate(map(len, old_tokens))]
    for kind, first, end, new_first, new_end in SequenceMatcher(None, old_tokens, new_tokens, False).get_opcodes():
        is_last = end == len(old_tokens)
        # What is added after a version, as in 12.4.1-cudnn, belongs to the text that follows and not to an ARG.
        split = new_end if is_last else min(new_first + end - first, new_end)
        replacement, added = "".join(new_tokens[new_first:split]), "".join(new_tokens[split:new_end])
        if kind == "insert" and is_last:
            neighbour = old.part(len(old.value) - 1)
            yield neighbour, neighbour.value + replacement
        elif kind in ("replace", "delete"):
            yield old.part(starts[first], starts[end]), replacement
        if added:
            neighbour = old.part(starts[end], starts[end] + 1)
            yield neighbour, added + neighbour.value


def _lines(texts: Texts, file: Path) -> list[str]:
    return [line[0] for line in LINE.finditer(texts.of(file))]


def _with_span(texts: Texts, span: Span, place: Place, new: str) -> Texts:
    lines = _lines(texts, place.file)
    line, end = lines[place.line - 1], span.column + len(span.text)
    if line[span.column : end] == span.text:  # otherwise an earlier edit has changed the same ARG
        start = span.column - (not new and span.text[:1].isalpha() and line[: span.column].endswith(" "))
        lines[place.line - 1] = line[:start] + new + line[end:]
    return texts.with_text(place.file, "".join(lines))


def with_line_changed(texts: Texts, place: Place, change: Callable[[str], str]) -> Texts:
    lines = _lines(texts, place.file)
    lines[place.line - 1] = change(lines[place.line - 1])
    return texts.with_text(place.file, "".join(lines))


def with_instruction(texts: Texts, instruction: str, after: Place) -> Texts:
    """Add an instruction to a Dockerfile, below the one at `after`."""
    lines, at = _lines(texts, after.file), max(after.line, after.last_line) - 1
    newline = next((line[2] for line in LINE.finditer(texts.of(after.file)) if line[2]), "\n")
    lines[at] = lines[at].rstrip("\r\n") + newline + instruction + newline
    return texts.with_text(after.file, "".join(lines))
