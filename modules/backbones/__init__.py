"""Pretrained backbones. `weights` finds their files, and `registry` builds them."""
