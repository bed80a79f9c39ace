"""Commands, options and variables."""

import re
from concurrent.futures import ThreadPoolExecutor

from public import facts


def test_commands_keep_their_options_and_arguments(offline, pinned):
    top = offline.run("--help")
    commands = [term for term, _ in facts.entries(top) if re.fullmatch(r"[a-z][a-z-]*", term)]
    offline.note("gpumatrix", facts.options(top))
    with ThreadPoolExecutor(2) as pool:
        pages = list(pool.map(lambda command: offline.run(f"{command} --help"), commands))
    for command, page in zip(commands, pages, strict=True):
        offline.note(command, facts.options(page) | facts.arguments(page))
    assert re.fullmatch(r"gpumatrix \d\S+\n", offline.run("--version"))
    offline.run("no-such-command")
    pinned("options", offline.facts)


def test_variables_are_read(offline, pinned):
    # With no engine the status is 3, unless a bad value is refused first.
    for line in ("run --only torch-cuda11 --backend docker", "build --only torch-cuda11"):
        offline.run(line, "no engine")
        offline.run(line, "a bad GPUMATRIX_MAX_DISK", GPUMATRIX_MAX_DISK="plenty")
        offline.run(line, "a bad GPUMATRIX_BASE_IMAGE", GPUMATRIX_BASE_IMAGE="not a name")
    pinned("variables", offline.facts)
