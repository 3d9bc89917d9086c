"""Metrics, the comparison with the champion, and the gate."""
