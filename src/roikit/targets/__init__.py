"""Training targets for anchors and RoIs. The same code serves numpy arrays and torch tensors."""
