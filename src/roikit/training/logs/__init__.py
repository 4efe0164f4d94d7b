"""What a run reports: progress, metrics, curves and TensorBoard."""
