"""Follows Python imports through packages' sources without running them, as the static linker does for binaries."""
