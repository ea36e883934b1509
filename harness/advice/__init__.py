"""Checks a user's model, and finds the fastest way to solve it to a wanted error. See docs/own-model.md."""
