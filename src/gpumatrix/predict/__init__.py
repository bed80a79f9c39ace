"""Judges a row from its wheels, without installing them."""
