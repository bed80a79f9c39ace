"""Tells which of CUDA's headers each source file needs, directly or through the project's own headers."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache

from gpumatrix.conformance.toolchain.limits import needed_files

_INCLUDE = re.compile(r"""(?m)^[ \t]*#[ \t]*include[ \t]*[<"]([^>"\n]+)[>"]""")
_OF_RUNTIME = re.compile(r"cuda\w*\.h$|(c10|ATen)/cuda/|THC/")  # these headers lead to the CUDA runtime's
_MOST_FOLLOWED = 300  # from one source


def headers_by_source(paths: Sequence[str], read: Callable[[str], str]) -> dict[str, list[str]]:
    """Return the headers that each C++ or CUDA source needs, besides those that nvcc adds by itself."""
    by_name = defaultdict(list)
    for path in paths:
        by_name[posixpath.basename(path)].append(path)

    @cache
    def included(path: str) -> tuple[list[str], set[str]]:
        """Return the project's files that one includes, and CUDA's. Of several with a name, the nearest is meant."""
        lines = list(_INCLUDE.finditer(read(path)))
        candidates = (by_name.get(posixpath.basename(line[1]), ()) for line in lines)
        own = [max(files, key=lambda file: len(posixpath.commonpath([file, path]))) for files in candidates if files]
        headers, of_runtime = {*needed_files("\n".join(line[0] for line in lines))}, {*needed_files("")}
        needs_runtime = headers != of_runtime or any(_OF_RUNTIME.match(line[1]) for line in lines)
        return own, headers if needs_runtime else set()

    found = {}
    for source in (path for path in paths if path.endswith((".cu", ".cpp", ".cc"))):
        reached = [source]
        for path in reached:
            reached += [file for file in included(path)[0] if file not in reached and len(reached) < _MOST_FOLLOWED]
        implied = needed_files("") if source.endswith(".cu") else ()
        if headers := {header for path in reached for header in included(path)[1] if header not in implied}:
            found[source] = sorted(headers)
    return found
