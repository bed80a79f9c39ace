"""`doctor`: diagnoses an environment that already exists."""
