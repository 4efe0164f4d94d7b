"""The originals' image databases."""
