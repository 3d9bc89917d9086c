"""The detector's head, loss and post-processing. Only `detection.model` imports this package."""
