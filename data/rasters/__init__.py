"""Read, split and write images that are too large for memory."""
