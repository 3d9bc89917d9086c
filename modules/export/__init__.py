"""Export a trained network, check its parity, and publish it."""
