"""Commands that run inference, serve and monitor a model."""
