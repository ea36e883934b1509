"""The time loops, as templates. A line `@name` stands for the statements of that block, or for none."""

ONE_TRAJECTORY = """
@start
for slot in range(slots):
    @aim
    while v_behind:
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

CPU = """
def solve(first, last, n, slots, {arguments}):
    @setup
    for row in range(first, last):
        @trajectory
"""

# Here each block loops over the lanes, which LLVM turns into vector instructions. The last group of
# trajectories is moved back to be full, so a few are solved twice.
CPU_LANES = """
def solve(first, last, n, slots, {arguments}):
    @setup
    for group in range(first, last, {lanes}):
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
"""
