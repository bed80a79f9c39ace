"""Gathers facts about the running interpreter's environment, with the standard library alone."""
