"""Drift detection, and sampling of traffic."""
