"""Drawing, plots and HTML reports."""
