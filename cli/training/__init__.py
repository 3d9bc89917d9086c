"""Commands that install TFX, validate a dataset and train a model."""
