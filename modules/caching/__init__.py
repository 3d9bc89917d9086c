"""Caches that persist across runs."""
