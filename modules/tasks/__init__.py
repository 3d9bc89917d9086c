"""Task-specific code: one package per task, implementing the interfaces in `definition`."""
