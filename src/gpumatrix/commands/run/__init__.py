"""Takes rows from their locks to their results."""
