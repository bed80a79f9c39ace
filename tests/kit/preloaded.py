"""What the fork server does once for every command. None of it depends on a test's folder or variables."""

import gc
import importlib
import pkgutil

import pytest  # noqa: F401 - a fork imports the main module again, which imports this

import gpumatrix
from gpumatrix.backends.image.dockerfile import _template
from gpumatrix.conformance.catalogue import all_checks, suite_version
from gpumatrix.frameworks import FRAMEWORKS
from gpumatrix.model.platforms import LINUX
from gpumatrix.results import atlas
from gpumatrix.system.code_version import code_version

for module in pkgutil.walk_packages(gpumatrix.__path__, "gpumatrix."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
all_checks()
_template()
code_version()
suite_version()
for name in FRAMEWORKS:
    atlas.known_releases(name, LINUX)
atlas.shipped()
atlas.shipped(atlas.OTHER_PLATFORMS, atlas.SWEEPS, atlas.SWEEPS_MEASURED)
gc.freeze()
