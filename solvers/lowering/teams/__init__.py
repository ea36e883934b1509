"""Shares a trajectory among a team of GPU threads, so that a model too wide for one thread stays in registers.

Each member holds some elements of every vector, and a copy of every scalar. All members run the same scalar code, and
pass values through a board in shared memory. A block holds one team for each of its lanes; a member's threads for the
different lanes are neighbours, so they read neighbouring addresses, on the board and in the device's memory.
"""
