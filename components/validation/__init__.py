"""The components that validate the data before training."""
