"""What is wrong with a dataset, found before any time is spent on training."""
