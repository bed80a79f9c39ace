"""Judges whether the packages that compile code have compilers that fit, and writes the fixes."""
