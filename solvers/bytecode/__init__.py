"""Counts a program's steps on a few trajectories without compiling it, which would take longer.

`assembly.py` lists its scalar operations, and `machine.py` is a small interpreter of such lists for any model.
"""
