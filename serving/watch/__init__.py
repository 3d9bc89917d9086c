"""`pixelrail watch`: turn video files, cameras and streams into events."""
