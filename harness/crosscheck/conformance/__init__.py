"""Judges the SBML reader and the solver from outside: by the SBML Test Suite, and by libRoadRunner on real models."""
