"""The images that are ours: those that this cache has built or used, each marked by a file in it."""

import contextlib
import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from docker.errors import NotFound

from gpumatrix.backends.docker.engine import Engine, Refused, engine_errors
from gpumatrix.digests import digest_of
from gpumatrix.system.cache import cache_root
from gpumatrix.system.space import Contents, Item

ROWS = "gpumatrix"
BASES = "gpumatrix-base"
LAYERS_LABEL = "gpumatrix.layers"
MARKS = "images"


@dataclass(frozen=True)
class Layer:
    """A layer of one of our images: `key` names what it holds, and `diff_id` is the engine's digest of it."""

    key: str  # names this layer together with all under it
    diff_id: str
    size: int


class ImageStore:
    def __init__(self, engine: Engine, repository: str = ROWS) -> None:
        self._repository = repository
        self._engine = engine
        self._marks = cache_root() / MARKS / digest_of(engine.id)[:16]

    @property
    def disk(self) -> Path | None:
        return self._engine.disk

    def mark_used(self, tag: str) -> None:
        self._marks.mkdir(parents=True, exist_ok=True)
        (self._marks / tag).touch()

    def images(self) -> dict[str, dict[str, Any]]:
        """By tag, whoever built them."""
        with engine_errors("list images"):
            listed = self._engine.api.images(self._repository)
        return {
            tag: image for image in listed for tag in image["RepoTags"] or () if tag.startswith(f"{self._repository}:")
        }

    def contents(self) -> Contents:
        items, sizes = [], {}
        for tag, image in self.images().items():
            with contextlib.suppress(FileNotFoundError):
                items.append(Item(tag, f"image {tag}", (self._marks / tag).stat().st_mtime, partial(self.remove, tag)))
                sizes.update({layer.key: layer.size for layer in layers_of(image)} or {image["Id"]: image["Size"]})
        return Contents(items, sum(sizes.values()))

    def known_layers(self) -> dict[str, Layer]:
        return {layer.key: layer for image in self.images().values() for layer in layers_of(image)}

    def remove(self, tag: str) -> None:
        """By tag and without force, so that a user's own tag or container keeps the image."""
        with contextlib.suppress(Refused), engine_errors(f"remove {tag}"):
            with contextlib.suppress(NotFound):
                self._engine.api.remove_image(tag)
            (self._marks / tag).unlink(missing_ok=True)


def layers_label(layers: list[Layer]) -> str:
    """The image label from which a later run learns which layers it can reuse."""
    return json.dumps([[layer.key, layer.diff_id, layer.size] for layer in layers], separators=(",", ":"))


def layers_of(image: dict[str, Any]) -> list[Layer]:
    try:
        return [Layer(*fields) for fields in json.loads((image.get("Labels") or {})[LAYERS_LABEL])]
    except (KeyError, ValueError, TypeError):
        return []
