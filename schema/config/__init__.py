"""The config: its sections, and how it is loaded."""
