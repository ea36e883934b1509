"""Processes that hold compiled code, where a crash or a hang does no harm."""
