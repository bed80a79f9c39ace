"""Turn facts about an environment into findings."""
