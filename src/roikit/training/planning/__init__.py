"""Planning a run: its settings, its initial weights and the user's own parts."""
