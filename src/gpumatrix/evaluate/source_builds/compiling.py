"""Runs one build in an open environment."""

import json
import re
import shutil
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from gpumatrix.backends.image.dockerfile import CUDA_HOME_SCRIPT
from gpumatrix.conformance.catalogue import SUITE_FOLDER
from gpumatrix.conformance.common.exhaustion import describe_exit, was_killed
from gpumatrix.conformance.probe.imports import NO_GPUS
from gpumatrix.conformance.toolchain.build_log import exhaustion
from gpumatrix.errors import MachineError
from gpumatrix.nvidia.architectures import TORCH_VARIABLE
from gpumatrix.rules.toolchain.fixes import max_jobs
from gpumatrix.system.environment import Environment
from gpumatrix.system.leases import exclusive
from gpumatrix.system.processes import plain_text
from gpumatrix.system.secrets import redact

_LONGEST_BUILD = 12 * 3600.0
_WHEEL_NAME = r"[\w.+!-]+\.whl"
_ASK_RESOURCES = (
    "import runpy, sys; runpy.run_path(sys.argv[1]); from conformance.toolchain import resources;"
    " print(resources.memory(), resources.cores())"
)
_FREE_RESOURCES = (
    "Free some memory or disk space, raise --memory, or set a lower MAX_JOBS in the row's `env`. Then run again."
)


class Compiled(NamedTuple):
    """How a build ended. If it failed, there is no wheel."""

    output: str
    file: str = ""
    wheel: bytes | None = None


def compile_wheel(
    environment: Environment, source: Path, title: str, variables: Mapping[str, str], say: Callable[[str], None]
) -> Compiled:
    """Build the source distribution or project folder at `source`. Raise MachineError if the machine stops the build.

    `variables` are added to the environment's. Without MAX_JOBS among them, the build takes all the memory that there
    is, so only one runs at a time.
    """
    with tempfile.TemporaryDirectory(prefix="gpumatrix-") as scratch, exclusive("compiling"):
        inputs = Path(scratch, "build-inputs")
        inputs.mkdir()
        for script in (CUDA_HOME_SCRIPT, Path(__file__).with_name("in_row.py")):
            shutil.copy(script, inputs)
        (shutil.copytree if source.is_dir() else shutil.copy)(source, inputs / source.name)
        copied, work = environment.copy_in(inputs), f"{environment.scratch}/build"
        jobs = variables.get("MAX_JOBS") or str(_jobs_for(environment, variables.get(TORCH_VARIABLE, "")))
        say(f"building {title} with MAX_JOBS={jobs}")
        env = {"MAX_JOBS": jobs, "CMAKE_BUILD_PARALLEL_LEVEL": jobs, **variables, "CUDA_VISIBLE_DEVICES": NO_GPUS}
        with_toolkit = [f"{copied}/{CUDA_HOME_SCRIPT.name}", f"{work}/cuda"]
        build = ["python", f"{copied}/in_row.py", f"{copied}/{source.name}", work]
        done = environment.python([*with_toolkit, *build], timeout=_LONGEST_BUILD, env=env)
    output = redact(plain_text(done.output))
    if not (outcome := environment.read(f"{work}/outcome.json")):
        raise MachineError(f"the build of {title} {describe_exit(done.exit_code)}: {output[-500:]}", _FREE_RESOURCES)
    status, files = json.loads(outcome)
    if status == 0 and len(files) == 1 and re.fullmatch(_WHEEL_NAME, files[0]):
        return Compiled(output, files[0], environment.read(f"{work}/wheels/{files[0]}"))
    if cause := f"pip {describe_exit(status)}" if was_killed(status) else exhaustion(output):
        raise MachineError(f"the machine could not finish the build of {title}: {cause}", _FREE_RESOURCES)
    return Compiled(output)


def _jobs_for(environment: Environment, architectures: str) -> int:
    """Return how many compilers fit in the environment's memory, which may be a container's on another machine."""
    done = environment.python(["-c", _ASK_RESOURCES, f"{environment.copy_in(SUITE_FOLDER)}/bootstrap.py"], timeout=300)
    found = re.search(r"(?m)^(\d+) (\d+)$", done.output)
    return max_jobs(int(found[1]), int(found[2]), len(architectures.replace(";", " ").split())) if found else 1
