"""Read the rows of a directory, a manifest or TFRecords."""
