"""Finds the fastest way to solve a model to a wanted error. See docs/own-model.md."""
