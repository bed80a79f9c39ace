"""Locks a matrix row: its packages, the builds of its source distributions, and its compilers."""
