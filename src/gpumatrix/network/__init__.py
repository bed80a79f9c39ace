"""Package indexes: the user's settings for them, and downloads from them."""
