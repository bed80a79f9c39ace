"""Lends pytest to an environment that lacks it, without installing it there."""

import os
import sys
import tempfile
from pathlib import Path

from gpumatrix.conformance.common.facts import Facts
from gpumatrix.conformance.common.names import normalised, numbers
from gpumatrix.conformance.probe.wheels import record_entries
from gpumatrix.errors import MachineError
from gpumatrix.system.cache import LENT_PYTEST, cache_root
from gpumatrix.system.environment import Environment
from gpumatrix.system.processes import run_process
from gpumatrix.system.uv import uv_environment

OLDEST_PYTEST = (7,)
INSTALL_SECONDS = 300


def needs_pytest(facts: Facts) -> bool:
    return numbers(facts["wheels"]["pytest"]["version"]) < OLDEST_PYTEST if "pytest" in facts["wheels"] else True


def lend_pytest(environment: Environment, facts: Facts) -> str:
    """A PYTHONPATH that adds only the wheels which the environment lacks, so that it hides none."""
    python = facts["python"]["version"].rpartition(".")[0]
    folder = cache_root() / LENT_PYTEST / f"pytest-for-{python}"
    try:
        if not folder.is_dir():
            _install(python, folder)
        # pytest is tied to its plugin system's version.
        wheels = [p.name for p in folder.iterdir() if p.name not in facts["wheels"] or p.name in ("pytest", "pluggy")]
    except OSError as error:
        raise MachineError(
            f"cannot keep pytest in {folder} ({error.strerror})", "Set GPUMATRIX_CACHE to a writable folder."
        ) from error
    there = environment.copy_in(folder)
    return os.pathsep.join([*facts["python"]["python_path"], *(f"{there}/{wheel}" for wheel in sorted(wheels))])


def _install(python: str, folder: Path) -> None:
    import uv

    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        flat, split = Path(scratch, "flat"), Path(scratch, "split")
        options = ["--python", sys.executable, "--python-version", python, "--link-mode", "copy"]
        done = run_process(
            [uv.find_uv_bin(), "pip", "install", "--quiet", "--target", flat, *options, "pytest"],
            timeout=INSTALL_SECONDS,
            env=uv_environment(),
        )
        if done.exit_code:
            raise MachineError(
                f"--full needs pytest, which could not be fetched: {done.output.strip()}",
                "Check the network, or install pytest in that environment.",
            )
        _split_by_wheel(flat, split)
        # Another run may have finished first.
        if not folder.is_dir():
            split.rename(folder)


def _split_by_wheel(flat: Path, split: Path) -> None:
    for info in sorted(flat.glob("*.dist-info")):
        home = split / normalised(info.name.partition("-")[0])
        home.mkdir(parents=True)
        entries = record_entries((info / "RECORD").read_text(encoding="utf-8"))
        for top in {path.partition("/")[0] for path, _ in entries} - {"..", "bin"}:
            if (flat / top).exists():
                (flat / top).rename(home / top)
