"""Explain a prediction with a heatmap and the nearest training images."""
