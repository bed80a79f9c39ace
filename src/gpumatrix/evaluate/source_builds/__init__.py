"""Builds wheels from source inside a row's environment, for its source distributions and for the user's project."""
