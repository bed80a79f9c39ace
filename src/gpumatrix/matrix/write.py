"""A row as the text that means it in a matrix file."""

import json

from gpumatrix.model.row import Row


def row_keys(row: Row) -> dict[str, object]:
    torch = f"{row.torch}+{row.torch_build}" if row.torch_build else row.torch
    keys = {
        "name": row.name,
        **row.versions,
        "torch": torch,
        "packages": list(row.packages),
        "overrides": list(row.overrides),
        "env": dict(row.env),
        "base_image": row.base_image,
        "tags": list(row.tags),
    }
    return {key: value for key, value in keys.items() if value}


def key_line(key: str, value: object) -> str:
    """JSON is YAML, and leaves nothing in a value open to interpretation."""
    return f"{key}: {json.dumps(value, ensure_ascii=False)}"


def row_yaml(row: Row) -> str:
    return "- " + "\n  ".join(key_line(key, value) for key, value in row_keys(row).items())
