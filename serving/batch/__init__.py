"""Batch prediction on files."""
