"""Find the images that are copies of one another, or frames of one video."""
