"""Which files a lock puts where, the same for an image and for a virtual environment."""
