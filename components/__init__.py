"""The pipeline's TFX components: custom ones, and stock ones with custom executors."""
