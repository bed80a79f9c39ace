"""Describes compilers that are not installed, from the packages that provide them."""
