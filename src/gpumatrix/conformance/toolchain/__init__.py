"""Find the compilers that a build would use, read their limits, and tell which packages compile at run time."""
