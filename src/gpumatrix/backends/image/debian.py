"""Builds a base image from Debian packages when no image registry is reachable. It installs nothing on the host."""

import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from gpumatrix.errors import MachineError
from gpumatrix.system.index_settings import ca_bundle
from gpumatrix.system.processes import run_process
from gpumatrix.system.secrets import redact

_RELEASE_WITH_PYTHON = {"3.11": "bookworm", "3.13": "trixie"}
NO_BASE_ADVICE = "Load a base image with `docker load` and name it with --base-image, or use --backend venv."


def has_python(python: str) -> bool:
    return python in _RELEASE_WITH_PYTHON


def make_root_filesystem(python: str | None, scratch: Path, extra: Sequence[str] = ()) -> Path:
    """Build a Debian root file system as a tar file. It has the `extra` packages, and Debian's `python` if given."""
    if not shutil.which("apt-get"):
        raise MachineError("building a base image requires apt, which this machine lacks", NO_BASE_ADVICE)
    apt = _private_apt(scratch)
    target = scratch / "root.tar"
    packages = ["ca-certificates", *(["python3", "python3-venv"] if python else []), *extra]
    _provide_mmdebstrap(apt, scratch)
    command = ["mmdebstrap", "--variant=apt", f"--include={','.join(packages)}"]
    # The official slim images leave out these folders too.
    command += [f"--dpkgopt=path-exclude=/usr/share/{folder}/*" for folder in ("man", "locale", "info")]
    if bundle := ca_bundle():
        # So that `docker build` on this base trusts the same authorities as this machine does.
        shutil.copyfile(bundle, scratch / "bundle.crt")
        command.append("--customize-hook=upload bundle.crt /etc/ssl/certs/ca-certificates.crt")
    # The mirror's URL may contain credentials, and the host's name and DNS settings do not belong in the image.
    command.append('--customize-hook=cd "$1/etc" && rm -f apt/sources.list apt/sources.list.d/* hostname resolv.conf')
    command += [
        _RELEASE_WITH_PYTHON[python] if python else "bookworm",
        str(target),
        *_debian_mirror(apt, scratch),
    ]
    _run(command, scratch)
    return target


def _private_apt(scratch: Path) -> list[str]:
    """Download apt's package lists into `scratch`, and return an apt-get command line that uses them."""
    (scratch / "lists/partial").mkdir(parents=True)
    command = ["apt-get", "-o", f"Dir::State::lists={scratch / 'lists'}", "-o", f"Dir::Cache={scratch}"]
    command += ["-o", "Acquire::Retries=1", "-o", "APT::Sandbox::User=root", "-o", "Debug::NoLocking=1"]
    # The exit status is ignored: one unreachable source is harmless, and a real failure shows in the next step.
    run_process([*command, "update"], timeout=600, cwd=scratch)
    return command


def _debian_mirror(apt: list[str], scratch: Path) -> list[str]:
    """Return the Debian mirror that this machine uses, or an empty list to let mmdebstrap choose one."""
    listed = _run([*apt, "indextargets", "--format", "$(REPO_URI)", "Label: Debian"], scratch)
    return listed.split()[:1]


def _provide_mmdebstrap(apt: list[str], scratch: Path) -> None:
    if not shutil.which("mmdebstrap"):
        _run([*apt, "download", "mmdebstrap"], scratch)
        _run(["dpkg", "--extract", str(next(scratch.glob("mmdebstrap_*.deb"))), "tool"], scratch)


def _run(command: list[str], scratch: Path) -> str:
    # With a private mount namespace, a killed run leaves no host folder mounted in the scratch folder.
    is_root = sys.platform == "linux" and os.geteuid() == 0
    isolated = ["unshare", "--mount"] if is_root and _can_unshare() else []
    env = {**os.environ, "PATH": f"{os.environ.get('PATH', os.defpath)}:{scratch / 'tool/usr/bin'}"}
    if isolated:
        env["TMPDIR"] = str(scratch)
    done = run_process([*isolated, *command], timeout=1800, cwd=scratch, env=env)
    if done.exit_code:
        raise MachineError(
            f"could not build a base image from Debian packages: {redact(done.output).strip()[-800:]}",
            NO_BASE_ADVICE,
        )
    return done.output


def _can_unshare() -> bool:
    return bool(shutil.which("unshare")) and run_process(["unshare", "--mount", "true"], timeout=30).exit_code == 0
