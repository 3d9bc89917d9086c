"""The preprocessing graph, and the records that it produces."""
