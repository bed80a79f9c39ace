"""Import a package's public names, which runs the code that the package loads only on first use."""

from __future__ import annotations

import importlib
import re
import sys
import traceback
from typing import Any, Sequence

from ..common.journal import Journal
from ..common.public_names import public_names
from ..fact_checks.package_conditions import lacks_a_name, needs_a_gpu
from .processes import chain_of, describe

_ABSENT_PACKAGE = re.compile(r"No module named '\w+'|No package metadata was found|DistributionNotFound")
_ASKS_FOR_A_PACKAGE = re.compile(
    r"\binstall\b|not (?:be )?(?:installed|available|found)|\boptional\b|\bextras?\b"
    r"|\b(?:requires|needs) (?!.*\bbut (?:found|you have))",
    re.IGNORECASE,
)
_WRONG_VERSION = re.compile(r"Keras 3|is required .*\bbut found|cannot be run in\s+NumPy")


def import_public_names(modules: Sequence[str], examples: Sequence[str], journal: Journal) -> None:
    """Import the public names of `modules`, which are already imported. Raise the first error that is a fault."""
    has_skipped = False
    for module in modules:
        for name in public_names(module, _exported(module), examples):
            journal.write(module=name)
            try:
                _import_name(module, name)
            except (Exception, SystemExit) as error:
                text = describe(error)["error"]
                # A module that failed half-way runs again for the next name, and may then trip over its own traces.
                if _is_fault(error, text) and (lacks_a_name(text) or not has_skipped):
                    raise
                has_skipped = True


def _exported(module: str) -> list[str]:
    try:
        return [name for name in sys.modules[module].__all__ if isinstance(name, str)]
    except Exception:  # a lazy module may raise anything for a name that it lacks
        return []


def _import_name(module: str, name: str) -> None:
    """Import `name`, which is within `module`, as a `from` statement would. Do nothing if there is no such name."""
    found: Any = sys.modules[module]
    path = module
    for part in name[len(module) + 1 :].split("."):
        path = f"{path}.{part}"
        try:
            found = getattr(found, part)
            continue
        except Exception as error:
            if _arose_in_an_import(error):
                raise
        try:
            found = importlib.import_module(path)
        except ImportError as error:
            if not f"{path}.".startswith(f"{error.name}."):
                raise
            return


def _arose_in_an_import(error: BaseException) -> bool:
    """Return whether `error` arose as a module was loaded. If not, the name is unknown or was removed on purpose."""
    frames = (frame for link in chain_of(error) for frame, _ in traceback.walk_tb(link.__traceback__))
    return any(frame.f_code.co_name == "<module>" for frame in frames)


def _is_fault(error: BaseException, text: str) -> bool:
    """Return whether an error shows packages that do not fit together, and not a lack of something optional."""
    if needs_a_gpu(text) or _ABSENT_PACKAGE.search(text):
        return False
    if lacks_a_name(text) or _WRONG_VERSION.search(text):
        return True
    # Other code asks for a network, a system library, a setting or a package as it is imported.
    is_about_machine = isinstance(error, (OSError, KeyError, SystemExit)) or "cannot open shared object" in text
    return not (is_about_machine or _ASKS_FOR_A_PACKAGE.search(text))
