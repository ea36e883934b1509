"""The time loops, as templates. A line `@name` stands for the statements of that block, or for none."""

ONE_TRAJECTORY = """
@start
for slot in range(slots):
    @aim
    while {behind}:
        for _ in range({plain}):
            @cruise
        @advance
        @detours
    if {stale}:
        @dense
    @sample
    @store_saved
@finish
@store_results
"""

# A thread takes `size` rows at a time from the cursor, at most `turns` times, and returns how many it took.
_IN_TURNS = """
def solve(cursor, size, turns, n, slots, {arguments}):
    @setup
    for turn in range(turns):
        first = claim(cursor, size)
        if first >= n:
            return turn * size
        %s
            @trajectory
    return turns * size
"""

CPU = _IN_TURNS % "for row in range(first, min(first + size, n)):"

# Here each block loops over the lanes, which LLVM turns into vector instructions. The last group of
# trajectories is moved back to be full, so a few are solved twice.
_GROUPS = """for group in range(first, min(first + size, n), {lanes}):
            base = min(group, n - {lanes})"""
CPU_LANES = _IN_TURNS % _GROUPS
