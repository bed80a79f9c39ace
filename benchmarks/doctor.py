"""Times `gpumatrix doctor` against `env-doctor check` on one environment, and then the whole no-GPU suite.

    python benchmarks/doctor.py [--python PATH] [--rounds N]

Without --python it installs torch 2.8.0 and TensorFlow 2.20.0 in a temporary folder, which takes 10 GB.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import uv

FRAMEWORKS = ("torch==2.8.0", "tensorflow[and-cuda]==2.20.0", "pytest")
RIVAL = "env-doctor==0.3.5"
AS_OF = "2026-12-25"
SUITE_TARGET_SECONDS = 90


def run_uv(*arguments: str | Path) -> None:
    subprocess.run([uv.find_uv_bin(), "--quiet", *arguments, "--exclude-newer", AS_OF], check=True)


def build_environment(folder: Path) -> Path:
    run_uv("venv", "--python", "3.11", folder)
    run_uv("pip", "install", "--python", folder, *FRAMEWORKS)
    return folder / "bin" / "python"


def timed(command: list[str | Path], env: dict[str, str], must_say: str) -> float:
    started = time.perf_counter()
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True, check=False)
    seconds = time.perf_counter() - started
    if must_say not in done.stdout:
        sys.exit(f"{' '.join(map(str, command))} did not say {must_say!r}:\n{done.stdout}{done.stderr}")
    return seconds


def compare(python: Path, scratch: Path, rounds: int) -> bool:
    run_uv("pip", "install", "--python", python, "--target", scratch / "rival", RIVAL)
    # Both run with no network, and both cache bytecode outside the environment.
    offline: list[str | Path] = ["unshare", "--net", *(["--map-root-user"] if os.getuid() else [])]
    ours = [sys.executable, "-c", "from gpumatrix.cli import main; main()", "doctor", "--python", python]
    our_env = {"GPUMATRIX_CACHE": str(scratch / "cache")}
    theirs = [python, "-c", "from env_doctor.cli import main; main()", "check"]
    their_env = {
        "PYTHONPATH": str(scratch / "rival"),
        "PYTHONPYCACHEPREFIX": str(scratch / "rival-bytecode"),
        "PYTHONDONTWRITEBYTECODE": "",
        "HOME": str(scratch),
    }
    pairs = [
        (timed([*offline, *ours], our_env, "no finding"), timed([*offline, *theirs], their_env, "tensorflow"))
        for _ in range(rounds + 1)
    ]
    medians = statistics.median(p[0] for p in pairs[1:]), statistics.median(p[1] for p in pairs[1:])
    for label, (doctor, rival) in (("first run, no bytecode", pairs[0]), (f"median of {rounds} more", medians)):
        print(f"{label}: doctor {doctor:.2f} s, env-doctor check {rival:.2f} s, ratio {doctor / rival:.2f}")
    suite = timed([*ours, "--full"], {"GPUMATRIX_CACHE": str(scratch / "cold-cache")}, "-verified")
    print(f"every no-GPU check, no bytecode: {suite:.1f} s (target {SUITE_TARGET_SECONDS} s)")
    return medians[0] <= medians[1] and suite < SUITE_TARGET_SECONDS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--python", type=Path, help="an environment that has both frameworks")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    with tempfile.TemporaryDirectory(prefix="doctor-benchmark-") as scratch:
        python = options.python or build_environment(Path(scratch, "venv"))
        met = compare(python.absolute(), Path(scratch), options.rounds)
    sys.exit(0 if met else "a target was missed")


if __name__ == "__main__":
    main()
