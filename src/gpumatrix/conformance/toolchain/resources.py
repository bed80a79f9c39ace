"""Tell how much memory and how many cores a build may use, within the limits of a container or a scheduler's job."""

from __future__ import annotations

import math
import os
import re
import sys
from pathlib import Path
from typing import Iterator

from ..common.reading import read_start


def memory(root: Path = Path("/")) -> int | None:
    """Return the memory in bytes, or None on a system other than Linux. `root` holds /proc and /sys."""
    total = re.findall(r"MemTotal:\s+(\d+) kB", _text(root / "proc/meminfo"))
    limits = [*_settings(root, "", "memory.max"), *_settings(root, "memory", "memory.limit_in_bytes")]
    return min([*(int(size) << 10 for size in total), *(int(size) for size in limits if size.isdigit())], default=None)


def cores(root: Path = Path("/")) -> int:
    count = os.cpu_count() or 1
    if sys.platform == "linux":
        count = len(os.sched_getaffinity(0))
    older = zip(_settings(root, "cpu", "cpu.cfs_quota_us"), _settings(root, "cpu", "cpu.cfs_period_us"))
    for text in (*_settings(root, "", "cpu.max"), *map(" ".join, older)):
        quota = re.fullmatch(r"([1-9]\d*) ([1-9]\d*)", text)
        if quota:
            count = min(count, math.ceil(int(quota[1]) / int(quota[2])))
    return count


def _settings(root: Path, controller: str, name: str) -> Iterator[str]:
    """Yield a setting of this process's control group and of each group above it. cgroup v2 names no controller."""
    for controllers, group in re.findall(r"(?m)^\d+:([^:]*):/(.*)$", _text(root / "proc/self/cgroup")):
        if controller in controllers.split(","):
            for folder in (Path(group), *Path(group).parents):
                yield _text(root / "sys/fs/cgroup" / controller / folder / name).strip()


def _text(path: Path) -> str:
    return read_start(path, 1 << 16).decode(errors="replace")
