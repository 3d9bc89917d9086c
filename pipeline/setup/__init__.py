"""Install TFX."""
