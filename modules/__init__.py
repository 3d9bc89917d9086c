"""Model code that the TFX components call: preprocessing, networks, training and export."""
