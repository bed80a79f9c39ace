"""Spreads a matrix over many runners, and puts their results together again."""
