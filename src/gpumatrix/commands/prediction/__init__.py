"""Judges rows from their wheels, and searches for changes that make them work."""
