"""Decide which rows are usable, and assign them to splits."""
