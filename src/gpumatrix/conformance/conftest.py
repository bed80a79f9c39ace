"""Load the suite's plugin and fixtures when pytest is pointed at this folder."""

import runpy
from pathlib import Path

runpy.run_path(str(Path(__file__).with_name("bootstrap.py")))

pytest_plugins = ["conformance.plugin", "conformance.fixtures"]
