"""The stored result format, verdicts and merging."""
