"""End-to-end networks, their losses, and feature extraction."""
