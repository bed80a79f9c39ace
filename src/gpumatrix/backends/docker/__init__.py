"""Rows as images, built and run by a Docker engine on this machine or another."""
