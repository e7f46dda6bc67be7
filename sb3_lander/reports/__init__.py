"""Statistics, figures and the HTML page for finished runs."""
