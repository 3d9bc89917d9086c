"""Infer splits, classes and image-mask pairs from the files of a directory."""
