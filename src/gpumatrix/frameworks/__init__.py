"""All that differs between frameworks."""
