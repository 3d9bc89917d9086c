"""Parse, strip and convert image files."""
