"""Commands that read or change the run history."""
