"""Domain-independent infrastructure: file writes, hashing, threads and progress bars."""
