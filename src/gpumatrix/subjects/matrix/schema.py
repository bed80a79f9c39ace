"""Builds the JSON Schema of the matrix file, for editors. gpumatrix itself accepts more spellings."""

from typing import Any

from gpumatrix.conformance.frameworks import TITLES
from gpumatrix.frameworks import FRAMEWORKS, ROW_AXES
from gpumatrix.model.platforms import LINUX, PLATFORMS
from gpumatrix.model.row import CONDA_PREFIX, DEFAULT_PYTHON, SITE_PACKAGES
from gpumatrix.subjects.matrix.keys import EXPECTABLE, IMAGE_PATTERN, NAME_PATTERN, OTHER_SPELLINGS

Schema = dict[str, Any]

_VERSION: Schema = {"type": ["string", "number", "null"]}
_TEXT: Schema = {"type": ["string", "null"]}
_MEANINGS = {
    "name": "The row's name, or a prefix for a grid's names. By default it is made from the versions.",
    "python": f"Python's minor version; by default {DEFAULT_PYTHON}, or the newest that an old framework supports.",
    "cuda": "The version of the CUDA libraries to install, from wheels or else conda-forge."
    " It overrides the frameworks' own pins.",
    "cudnn": "The version of cuDNN to install, from wheels or else conda-forge. It overrides the frameworks' own pins.",
    **{
        name: f"A {TITLES[name]} version, or a prefix of one"
        + (", with a build such as +cu126 or +cpu if wanted." if framework.build_index else ".")
        + " To choose from the versions that your project allows, write project-oldest, project-middle or"
        " project-newest, or in a grid project for all of them."
        for name, framework in FRAMEWORKS.items()
    },
    "nvcc": "The version of NVIDIA's compiler to install, from conda-forge. A row that must compile CUDA code gets the"
    " one for its framework's CUDA by default.",
    "gcc": "The version of gcc and g++ to install, from conda-forge. By default, a row that must compile gets one that"
    " its nvcc accepts.",
    "platform": f"The system and processor that the row is for; {LINUX} by default.",
    "packages": "Additional packages to install, as pip requirements. One that has no wheel is built from source.",
    "conda": "conda packages to install, as match specs. A framework may come from here.",
    "overrides": "Requirements that replace what other packages ask for.",
    "env": f"Environment variables. {SITE_PACKAGES} stands for the row's site-packages folder, and {CONDA_PREFIX} for"
    " its conda environment.",
    "base_image": "The image to build on; the official slim Python image by default.",
    "tags": "Labels to choose rows by, with --tag.",
    "as_locked": "Install the project's own locked packages, or its requirements if it has no lock.",
    "expect": "A known fault. The run fails if the row no longer has it.",
}


def _one_or_more(item: Schema) -> Schema:
    return {"anyOf": [item, {"type": "array", "items": item}]}


def _mapping(properties: dict[str, Schema]) -> Schema:
    described = {
        key: {**schema, "description": _MEANINGS[key]} if key in _MEANINGS else schema
        for key, schema in properties.items()
    }
    spellings = {
        other: properties[key]
        for other, key in {**OTHER_SPELLINGS, "CUDA": "cuda", "cuDNN": "cudnn"}.items()
        if key in properties and "_" not in other
    }
    return {
        "type": ["object", "null"],
        "properties": {**described, **spellings},
        "additionalProperties": False,
    }


def matrix_schema() -> Schema:
    name: dict[str, Schema] = {
        "name": {**_TEXT, "pattern": f"^{NAME_PATTERN}$"},
        "as_locked": {"type": ["boolean", "null"]},
    }
    platform: Schema = {"enum": [*map(str, PLATFORMS), None]}
    versions = {**dict.fromkeys(ROW_AXES, _VERSION), "platform": platform}
    version_lists = {**{axis: {"$ref": "#/$defs/versions"} for axis in ROW_AXES}, "platform": _one_or_more(platform)}
    settings: dict[str, Schema] = {
        "packages": {"$ref": "#/$defs/texts"},
        "conda": {"$ref": "#/$defs/texts"},
        "overrides": {"$ref": "#/$defs/texts"},
        "env": {
            "type": ["object", "null"],
            "additionalProperties": {"type": ["string", "number", "boolean", "null"]},
        },
        "base_image": {**_TEXT, "pattern": f"^{IMAGE_PATTERN}$"},
        "tags": {"$ref": "#/$defs/versions"},
        "expect": {"$ref": "#/$defs/faults"},
    }
    exclude = {"exclude": _one_or_more({"$ref": "#/$defs/exclusion"})}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "gpumatrix matrix file",
        **_mapping(
            {
                "defaults": _mapping({**versions, **settings}),
                "rows": _one_or_more({"$ref": "#/$defs/row"}),
                "grids": _one_or_more({"$ref": "#/$defs/grid"}),
                "project": {
                    "type": ["object", "string", "null"],
                    "description": "Your own package, to install and test in every row.",
                    "properties": {
                        "path": _TEXT,
                        "extras": {"$ref": "#/$defs/texts"},
                        "tests": {"$ref": "#/$defs/texts"},
                        "command": _TEXT,
                        "timeout": {"type": ["integer", "null"], "minimum": 1},
                    },
                    "additionalProperties": False,
                },
                "indexes": {
                    "type": ["object", "null"],
                    "properties": {"default": _TEXT, "torch": _TEXT},
                    "additionalProperties": False,
                },
            }
        ),
        "patternProperties": {r"^(x-|\.)": {"description": "Ignored; a place for anchors."}},
        "$defs": {
            "row": _mapping({**name, **versions, **settings}),
            "grid": _mapping({**name, **version_lists, **settings, **exclude}),
            "exclusion": _mapping(version_lists),
            "versions": _one_or_more(_VERSION),
            "texts": _one_or_more(_TEXT),
            "faults": _one_or_more({"enum": [*EXPECTABLE, None]}),
        },
    }
