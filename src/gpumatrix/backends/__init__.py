"""Turn a lock into a place where checks can run."""
