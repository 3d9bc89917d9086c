"""The training loop, and the entry points that TFX calls to run it."""
