"""The names of the files that make up a published site."""

import re

from gpumatrix.system.checksums import CHECKSUM_SUFFIX

SCHEMA_FILE = "results.schema.json"
_SUFFIXES = {"data": "js", "badges": "json|svg", "releases": "html", "gpus": "html", "findings": "html"}
FOLDERS = tuple(_SUFFIXES)
FILES = re.compile(
    rf"[^/]*\.(html|js|css)|grid\.svg|(results|ranges|compilers)\.csv|{re.escape(SCHEMA_FILE)}|\.nojekyll|"
    + rf".*\.(csv|json){re.escape(CHECKSUM_SUFFIX)}|"
    + "|".join(rf"{folder}/.*\.({suffix})" for folder, suffix in _SUFFIXES.items())
)
