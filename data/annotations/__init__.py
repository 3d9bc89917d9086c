"""The boxes and regions of one image, independent of the format that they were read from."""
