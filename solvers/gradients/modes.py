"""Chooses between forward and reverse differentiation."""

from __future__ import annotations

from solvers.request import Request
from solvers.validation import unknown_name

MODES = ("auto", "forward")


def choose_mode(request: Request, wanted: str = "auto") -> str:
    if wanted not in MODES:
        raise ValueError(unknown_name("mode", wanted, MODES))
    return "forward"
