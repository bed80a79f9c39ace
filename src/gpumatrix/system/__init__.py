"""Files, processes, file locks, disk space and HTTP."""
