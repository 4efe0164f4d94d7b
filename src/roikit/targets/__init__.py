"""Which anchors and RoIs learn what. Written once, for numpy arrays and torch tensors."""
