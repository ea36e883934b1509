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
CPU = """
def solve(cursor, size, turns, n, slots, {arguments}):
    @setup
    for turn in range(turns):
        first = claim(cursor, size)
        if first >= n:
            return turn * size
        for row in range(first, min(first + size, n)):
            @trajectory
    return turns * size
"""

# Here each block loops over the lanes, which LLVM turns into vector instructions. The last group of
# trajectories is moved back to be full, so a few are solved twice.
CPU_LANES = """
def solve(cursor, size, turns, n, slots, {arguments}):
    @setup
    for turn in range(turns):
        first = claim(cursor, size)
        if first >= n:
            return turn * size
        for group in range(first, min(first + size, n), {lanes}):
            base = min(group, n - {lanes})
            @start
            for slot in range(slots):
                @aim
                while any_set(v_behind):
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
    return turns * size
"""
