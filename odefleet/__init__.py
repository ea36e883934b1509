"""Ensembles of differential equations: solved four ways, cross-checked and benchmarked."""
