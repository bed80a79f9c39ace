"""Finds the smallest change that makes a row work."""
