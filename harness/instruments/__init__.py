"""Measurements of the device and of what a solve asks of it. Importing this imports no array framework."""

from harness.instruments.bandwidth import copy_rate
from harness.instruments.fma import fma_rate
from harness.instruments.launches import count_launches

__all__ = ["copy_rate", "count_launches", "fma_rate"]
