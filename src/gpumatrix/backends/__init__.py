"""Turns a lock into an environment in which checks can run."""
