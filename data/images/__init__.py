"""Validate, measure and visualize one image."""
