"""Read, validate and audit datasets."""
