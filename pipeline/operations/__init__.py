"""Commands that change an output directory outside a run."""
