"""One parser per annotation format. `registry.py` lists them."""
