"""Any image with a Python in it as an environment to examine."""

from collections.abc import Iterator
from contextlib import contextmanager

from gpumatrix.backends.docker.container import BYTECODE_IN_TMP, running, sweep_containers
from gpumatrix.backends.docker.engine import connect
from gpumatrix.backends.docker.gpus import engine_hardware
from gpumatrix.errors import InputError
from gpumatrix.system.environment import Environment
from gpumatrix.system.leases import new_lease

_PYTHONS = ("python", "python3")


@contextmanager
def image_environment(name: str) -> Iterator[tuple[Environment, str]]:
    """A throwaway container of the image, with the engine's GPUs, and the image's id."""
    engine = connect()
    sweep_containers(engine)
    image = engine.image(name)
    if image is None:
        raise InputError(f"the Docker engine has no image {name!r}", "Check its name, or pull it first.")
    gpus = [device.uuid for device in engine_hardware(engine, image["Id"], *_PYTHONS).devices]
    with new_lease() as lease, running(engine, image["Id"], lease, gpus=gpus, env=BYTECODE_IN_TMP) as container:
        environment = container.find_python(*_PYTHONS)
        if environment is None:
            raise InputError(f"the image {name!r} has no python or python3 on its PATH", "Name an image that has.")
        yield environment, image["Id"]
