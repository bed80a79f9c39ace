"""Functions that a check runs in a second process."""

from __future__ import annotations

import gc
import importlib
import json
import os
from typing import Any, NoReturn

from ..frameworks import ADAPTERS

ANSWER_PREFIX = "answer: "


def run(module: str, job: str, *arguments: str) -> None:
    """Call the function `job` from `module` of the `conformance` package."""
    gc.disable()  # it takes about a fifth of an import's time, and this process is short-lived
    getattr(importlib.import_module(f"..{module}", __package__), job)(*arguments)


def print_gpu_count(framework: str) -> None:
    answer(ADAPTERS[framework].gpu_count())


def answer(value: Any) -> NoReturn:
    """Print a value for the check that started this process, and exit."""
    print(f"\n{ANSWER_PREFIX}{json.dumps(value)}", flush=True)
    # The frameworks' teardown takes seconds.
    os._exit(0)
