"""Keeps a process from outliving the one that started it, even if that one is killed."""

import ctypes
import os
import signal
import sys
from pathlib import Path

PR_SET_PDEATHSIG = 1
STARTER = "GPUMATRIX_STARTER"

# Looked up before any fork: the dynamic loader's lock is not safe to take after one.
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


def die_with_parent(by: int = signal.SIGKILL) -> None:
    # A parent of 0 is outside the container: the engine's helper, which may leave a moment after starting us.
    if _prctl is not None and os.getppid():
        _prctl(PR_SET_PDEATHSIG, int(by), 0, 0, 0)
        # Too late for a starter that died while Python was starting.
        starter = os.environ.get(STARTER)
        if starter and Path("/proc/self/cwd").exists() and not Path(f"/proc/{starter}/cwd").exists():
            os._exit(1)
