"""Any image with a Python in it as a place for checks."""

from collections.abc import Iterator
from contextlib import contextmanager

from gpumatrix.backends.docker.container import BYTECODE_IN_TMP, running, sweep_containers
from gpumatrix.backends.docker.engine import connect
from gpumatrix.backends.docker.gpus import engine_hardware
from gpumatrix.backends.place import Place
from gpumatrix.cache.leases import new_lease
from gpumatrix.errors import InputError

_PYTHONS = ("python", "python3")


@contextmanager
def image_place(name: str) -> Iterator[tuple[Place, str]]:
    """A throwaway container of the image, with the engine's GPUs, and the image's id."""
    engine = connect()
    sweep_containers(engine)
    image = engine.image(name)
    if image is None:
        raise InputError(f"the Docker engine has no image {name!r}", "Check its name, or pull it first.")
    gpus = [device.uuid for device in engine_hardware(engine, image["Id"], *_PYTHONS).devices]
    with new_lease() as lease, running(engine, image["Id"], lease, gpus=gpus, env=BYTECODE_IN_TMP) as container:
        place = container.find_python(*_PYTHONS)
        if place is None:
            raise InputError(f"the image {name!r} has no python or python3 on its PATH", "Name an image that has.")
        yield place, image["Id"]
