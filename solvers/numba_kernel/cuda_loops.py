"""The time loops on CUDA, as templates. A line `@name` stands for the statements of that block, or for none."""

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

ALONE = """
def solve(n, slots, taken, {arguments}):
    row = numpy.int64(cuda.blockIdx.x) * {rows} + cuda.threadIdx.x
    if row >= n:
        return
    @setup
    @trajectory
"""

# Spare teams repeat the last trajectory, since the others will wait for them.
TEAMS = """
def solve(n, slots, taken, {arguments}):
    member, lane = numpy.int32(cuda.threadIdx.x // {rows}), numpy.int32(cuda.threadIdx.x % {rows})
    row = min(numpy.int64(cuda.blockIdx.x) * {rows} + lane, n - 1)
    @setup
    @trajectory
"""

# For trajectories that save once and may differ in length; see lowering/warps.py.
REFILLING = """
def solve(n, slots, taken, {arguments}):
    @setup
    slot, row = 0, next_row(taken, n)
    while any_in_warp(row < n):
        if (row < n) & (not v_behind):
            @start
            @aim
        wasted = numpy.int32(0)
        while wasted < {patience}:
            busy = count_in_warp(v_behind)
            if busy == 0:
                break
            wasted = numpy.int32(wasted + cuda.warpsize - busy)
            left = numpy.int32({burst})
            while (left > 0) & v_behind:
                left = numpy.int32(left - 1)
                @advance
                @detours
        if (row < n) & (not v_behind):
            @sample
            @store_saved
            @finish
            @store_results
            row = next_row(taken, n)
"""

# For trajectories that save often and take different steps; see lowering/warps.py.
RING = """
def solve(n, slots, taken, {arguments}):
    lane = numpy.int32(cuda.threadIdx.x)
    row = min(numpy.int64(cuda.blockIdx.x) * {rows} + lane, n - 1)
    @setup
    @start
    @aim
    slot, written, slots, place = numpy.int32(0), numpy.int32(0), numpy.int32(slots), row
    while written < slots:
        if v_behind:
            while True:
                @advance
                @detours
                if (not v_behind) | (slot > written):  # the warp waits only for its slowest
                    break
            if not v_behind:
                @dense
        last = numpy.int32(min(written + {ring}, slots))
        while (slot < last) & (not v_behind):
            @sample
            @store_saved
            slot = numpy.int32(slot + 1)
            if slot < slots:
                @aim
        while not any_in_warp(slot == written):
            for i in range({saved_rows}):
                held = ((written & {ring} - 1) * {saved_rows} + i) * {rows} + lane
                saved[numpy.uint64(place)] = ring[numpy.uint64(held)]
                place += n
            written = numpy.int32(written + 1)
    @finish
    @store_results
"""
