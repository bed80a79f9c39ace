"""What a check may ask for by name. Frameworks are imported here, and only when a check needs them."""

from __future__ import annotations

from typing import Any, Callable

import pytest

from .machine import Machine
from .marks import not_run
from .plugin import CIRCUMSTANCES
from .support import frameworks


@pytest.fixture
def machine(pytestconfig: pytest.Config) -> Machine:
    return pytestconfig.stash[CIRCUMSTANCES].machine


@pytest.fixture
def note(request: pytest.FixtureRequest) -> Callable[[str], None]:
    """Adds a remark, such as a measurement, to a passing check's detail."""
    return lambda text: request.node.user_properties.append(("note", text))


@pytest.fixture
def np() -> Any:
    import numpy

    return numpy


@pytest.fixture
def torch(request: pytest.FixtureRequest) -> Any:
    module = frameworks.load_torch()
    on_apple_gpu = "device" in request.fixturenames and request.getfixturevalue("device") == "mps"
    if on_apple_gpu and not module.backends.mps.is_available():
        not_run("needs Metal")
    module.manual_seed(0)
    return module


@pytest.fixture
def tf() -> Any:
    return frameworks.load_tensorflow()
