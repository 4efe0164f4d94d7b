"""roikit's figures, each measured beside a peer in the same run (docs/performance.md)."""
