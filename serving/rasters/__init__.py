"""Predict on images that are too large for memory, window by window."""
