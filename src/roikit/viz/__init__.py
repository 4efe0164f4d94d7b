"""Drawing, plots and HTML pages."""
