"""Finds the GPUs that an engine can give to a container."""

import json
from pathlib import Path

from gpumatrix.backends.docker.container import ALL_GPUS, NoGpuSupport, running
from gpumatrix.backends.docker.engine import Engine
from gpumatrix.backends.hardware import Hardware, local_hardware
from gpumatrix.conformance.probe import nvml
from gpumatrix.errors import MachineError
from gpumatrix.system.leases import new_lease


def engine_hardware(engine: Engine, image: str, *pythons: str) -> Hardware:
    """A GPU on this machine that the engine cannot pass in is an error, lest rows quietly go without it."""
    local = local_hardware() if engine.is_local else None
    if local and not local.devices:
        return local
    gpus = [device.uuid for device in local.devices] if local else ALL_GPUS
    try:
        with new_lease() as lease, running(engine, image, lease, gpus=gpus) as container:
            environment = container.find_python(*pythons)
            done = environment and environment.python(["-c", Path(nvml.__file__).read_text()], timeout=300)
    except NoGpuSupport:
        if local:
            raise
        return Hardware()
    if not done or done.exit_code:
        said = done.output.strip() if done else "it has no Python"
        raise MachineError(f"could not ask for the GPUs in {image}: {said}", "Check that the image runs Python.")
    inside = Hardware.from_nvml(json.loads(done.output.splitlines()[-1]))
    if local and not inside.devices:
        raise NoGpuSupport(
            "this machine has a GPU, but a container that is given it sees none",
            "Check that `docker run --rm --gpus all ubuntu nvidia-smi` works, or use --backend venv.",
        )
    return local or inside
