"""Finding a dataset's layout, splits and images."""
