"""The host agent: its settings, its watches, and the upkeep of the node profile."""
