"""Renders results as terminal output, SARIF, figures and HTML pages."""
