"""Read mask files, and map their values to classes."""
