"""The records that are stored as JSON. Their keys are part of the format."""
