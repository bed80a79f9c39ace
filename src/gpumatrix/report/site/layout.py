"""Which files of a folder are the site's."""

import re

SCHEMA_FILE = "results.schema.json"
_SUFFIXES = {"data": "js", "badges": "json|svg", "releases": "html", "gpus": "html", "findings": "html"}
FOLDERS = tuple(_SUFFIXES)
FILES = re.compile(
    rf"[^/]*\.(html|js|css)|grid\.svg|(results|ranges)\.csv|{re.escape(SCHEMA_FILE)}|\.nojekyll|"
    + "|".join(rf"{folder}/.*\.({suffix})" for folder, suffix in _SUFFIXES.items())
)
