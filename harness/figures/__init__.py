"""Figures, tables and verdicts from stored results, with no array framework. See docs/figures.md."""
