"""Every model file in a folder, at matched error. See docs/corpus.md."""
