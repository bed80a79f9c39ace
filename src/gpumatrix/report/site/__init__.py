"""The compatibility matrix as a static site, with its data in other forms beside it."""
