"""Runs a command with CUDA_HOME at a new folder that is laid out as /usr/local/cuda is. Needs Python 3.7 or newer.

Many build scripts expect that layout, which conda's toolkit lacks. NVIDIA's wheels lack the names that -lcublas needs.
"""

import os
import sys
import sysconfig
from pathlib import Path


def link_toolkit(prefix: Path, target: Path, home: Path) -> None:
    wheels = Path(sysconfig.get_path("platlib"), "nvidia")
    headers = [*target.glob("include/*"), *sorted(wheels.glob("*/include/*"))]
    libraries = [*target.glob("lib/*"), *sorted(wheels.glob("*/lib/lib*.so*"))]
    links = [("bin", prefix / "bin"), ("nvvm", prefix / "nvvm"), ("lib", home / "lib64")]
    links += [("include/" + file.name, file) for file in headers]
    links += [("lib64/" + file.name, file) for file in libraries]
    links += [("lib64/" + file.name.partition(".so.")[0] + ".so", file) for file in libraries if ".so." in file.name]
    for name, original in links:
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        if not (home / name).is_symlink():  # the toolkit comes before the wheels
            (home / name).symlink_to(original)


def main(home: str, *command: str) -> None:
    prefix = Path(sys.prefix)
    target = next(prefix.glob("targets/*-linux"), None)
    if target and Path(os.environ.get("CUDA_HOME", "")).resolve() == prefix.resolve():  # the row may name another
        link_toolkit(prefix, target, Path(home))
        libraries = os.pathsep.join(filter(None, [os.environ.get("LIBRARY_PATH"), home + "/lib64"]))
        os.environ.update(CUDA_HOME=home, CUDA_PATH=home, LIBRARY_PATH=libraries)
    os.execvp(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
