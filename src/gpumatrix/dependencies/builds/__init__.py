"""Tells what a source tree would build, without running any of its code."""
