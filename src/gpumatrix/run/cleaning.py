"""Frees all that is ours and not in use."""

import shutil

from gpumatrix.backends.choose import has_made_images
from gpumatrix.backends.docker.container import sweep_containers
from gpumatrix.backends.docker.engine import connect
from gpumatrix.backends.docker.shelf import BASES, ImageShelf
from gpumatrix.backends.interpreters import FETCHED
from gpumatrix.backends.protocol import Say
from gpumatrix.backends.venv_shelf import VenvShelf
from gpumatrix.cache import INDEX_METADATA, LENT_PYTEST, WHEEL_FACTS, cache_root
from gpumatrix.cache.leases import exclusive, live_claims
from gpumatrix.cache.results import forget_all
from gpumatrix.cache.space import Shelf, evictable
from gpumatrix.cache.wheels import WheelShelf
from gpumatrix.errors import MachineError
from gpumatrix.sizes import format_size


def clean_cache(say: Say, *, dry_run: bool) -> None:
    shelves: list[Shelf] = [WheelShelf(), VenvShelf()]
    images: list[Shelf] = []
    bases: list[Shelf] = []
    if has_made_images():
        try:
            engine = connect()
        except MachineError as error:
            say(f"Images are left, because {error.cause}.")
        else:
            if not dry_run:
                sweep_containers(engine)
            images.append(ImageShelf(engine))
            bases.append(ImageShelf(engine, BASES))
    with exclusive("space"):
        # Rows claim their own wheels and images, but not what those stand on.
        claims = live_claims().values()
        is_idle = not claims
        if images and any(claim.reserved for claim in claims):
            say("Images are left, because a row is being built, and may stand on their layers.")
        else:
            shelves += images
        shelves += bases if is_idle else []
        before = sum(shelf.contents().size for shelf in shelves)
        items = [item for shelf in shelves for item in reversed(evictable([shelf], ()))]
        if dry_run:
            say("\n".join([*(item.label for item in items), f"Up to {format_size(before)} would be freed."]))
            return
        if items:
            say(f"Removing up to {format_size(before)}.")
        for item in items:
            item.remove()
        forget_all()
        for folder in (INDEX_METADATA, WHEEL_FACTS, LENT_PYTEST, FETCHED) if is_idle else ():
            shutil.rmtree(cache_root() / folder, ignore_errors=True)
        left = sum(shelf.contents().size for shelf in shelves)
    say(f"Freed {format_size(before - left)}." + (f" {format_size(left)} is in use, and stays." if left else ""))
