"""Builds one wheel with pip, offline and against the installed packages. Runs in a row's Python, 3.7 or newer."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path


def main(source: str, folder: str) -> None:
    """Build the archive or the project at `source`. Write pip's exit status and the wheel's name to `folder`."""
    work = Path(folder)
    (work / "tmp").mkdir(parents=True)
    os.environ["TMPDIR"] = str(work / "tmp")
    if Path(source).is_dir():  # a build writes into its source, and the copy that was given is read-only
        source = str(shutil.copytree(source, str(work / "tmp/project")))
    options = ["--verbose", "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]
    pip = [sys.executable, "-m", "pip", "--isolated", "--disable-pip-version-check"]
    status = subprocess.call([*pip, "wheel", *options, "--wheel-dir", str(work / "wheels"), source])
    shutil.rmtree(work / "tmp", ignore_errors=True)
    (work / "outcome.json").write_text(json.dumps([status, [file.name for file in work.glob("wheels/*.whl")]]))


if __name__ == "__main__":
    main(*sys.argv[1:])
