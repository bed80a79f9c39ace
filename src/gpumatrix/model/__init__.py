"""The frozen values that every stage shares."""
