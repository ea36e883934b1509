"""Reads tables of coefficients exactly, so that what is derived from them is rounded only once."""

from fractions import Fraction

Numbers = tuple[Fraction, ...]
Rows = tuple[Numbers, ...]


def numbers(text: str) -> Numbers:
    """Decimals or fractions, separated by white space."""
    return tuple(map(Fraction, text.split()))


def rows(text: str) -> Rows:
    """Rows of `numbers`, each ended by a semicolon."""
    return tuple(numbers(row) for row in text.split(";")[:-1])
