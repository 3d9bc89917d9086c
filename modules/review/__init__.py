"""Find likely label errors, and select the images to label next. Imports no TensorFlow."""
