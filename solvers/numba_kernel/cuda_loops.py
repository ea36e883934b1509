"""The time loops on CUDA, as templates. A line `@name` stands for the statements of that block or part, or for none.

They are the loops of `cupy_fused`, whose files explain them.
"""

from solvers.stepping.program import Program

_LOOK = """
countdown = numpy.int32({steps_per_poll})
if {asked_to_stop}:
    exit_thread()
"""

_FIRST_LOOK = """
countdown = numpy.int32({first_poll})
if {first_poll} == 0:
    @look
"""

_POLL = """
if countdown <= 0:
    @look
"""

_CRUISING = """
left = v_plain
while left > 0:
    steps = numpy.int32(min(left, {steps_per_poll}))
    for _ in range(steps):
        @cruise
    left, countdown = numpy.int32(left - steps), numpy.int32(countdown - steps)
    @poll
@proceed
countdown = numpy.int32(countdown - 1)
"""

_STEPPING = """
while True:
    @proceed
    countdown = numpy.int32(countdown - 1)
    if not ((countdown > 0) & ({behind} != 0)):
        break
"""

_DUE_SAVES = """
while (slot < last) & (not v_behind):
    @sample
    @store_saved
    slot = numpy.int32(slot + 1)
    if slot < slots:
        @aim
"""

_TRAJECTORY = """
@start
@first_look
for slot in range(slots):
    @aim
    while {behind}:
        @steps
        @poll
    if {stale}:
        @dense
    @sample
    @store_saved
slot = 0
@finish
@store_results
"""


_IN_STAGES = """
@start
@aim
@first_look
while True:
    if {detouring}:
        @detours
        countdown = numpy.int32(countdown - 1)
        @poll
        continue
    if {saving}:
        @dense
        while True:
            @sample
            if v_saving:
                slot = numpy.int64(v_slot)
                @store_saved
            @aim
            if not {saving}:
                break
    if not {behind}:
        break
    @advance
    if v_probing:
        @probe
    stage = numpy.int32(({passes} - 1) * v_probing + zero_int)
    while True:
        @stage
        @between_stages
        stage = numpy.int32(stage + 1)
    if v_probing:
        @launch
    else:
        @conclude
    countdown = numpy.int32(countdown - 1)
    @poll
@finish
@store_results
"""


def parts(program: Program) -> dict[str, str]:
    """Each may use those before it."""
    polling = {"look": _LOOK, "first_look": _FIRST_LOOK, "poll": _POLL}
    if program.passes:
        return {**polling, "trajectory": _IN_STAGES}
    steps = _CRUISING if "cruise" in program.blocks else _STEPPING
    return {**polling, "steps": steps, "due_saves": _DUE_SAVES, "trajectory": _TRAJECTORY}


_ALONE = """
def solve({arguments}):
    row = numpy.int64(cuda.blockIdx.x) * {rows} + cuda.threadIdx.x
    if row >= n:
        return
    slot = lane = member = 0
    @setup
    @trajectory
"""

# Spare teams repeat the last trajectory, since the others will wait for them.
_TEAMS = """
def solve({arguments}):
    member, lane = numpy.int32(cuda.threadIdx.x // {rows}), numpy.int32(cuda.threadIdx.x % {rows})
    slot, row = 0, min(numpy.int64(cuda.blockIdx.x) * {rows} + lane, n - 1)
    @setup
    @trajectory
"""

# For trajectories that save once and may differ in length; see lowering/warps.py.
_REFILLING = """
def solve({arguments}):
    slot = lane = member = 0
    @setup
    row = next_row(signals, n)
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
                @proceed
            if {asked_to_stop}:
                exit_thread()
        if (row < n) & (not v_behind):
            @sample
            @store_saved
            @finish
            @store_results
            row = next_row(signals, n)
"""

# For trajectories that save often and take different steps; see lowering/warps.py.
_RING = """
def solve({arguments}):
    member, lane = 0, numpy.int32(cuda.threadIdx.x)
    row = min(numpy.int64(cuda.blockIdx.x) * {rows} + lane, n - 1)
    slot, written, slots = numpy.int32(0), numpy.int32(0), numpy.int32(slots)
    @setup
    @start
    @aim
    @first_look
    while written < slots:
        if v_behind:
            while True:
                @proceed
                countdown = numpy.int32(countdown - 1)
                @poll
                if (not v_behind) | (slot > written):  # the warp waits only for its slowest
                    break
            if not v_behind:
                @dense
        last = numpy.int32(min(written + {ring}, slots))
        @due_saves
        reached = slot
        while not any_in_warp(reached == written):
            slot = written
            @write_out
            written = numpy.int32(written + 1)
        slot = reached
    @finish
    @store_results
"""

# For costly steps and a few saves, at which no thread waits.
_PARTING = """
def solve({arguments}):
    lane = member = 0
    slot = last = slots = numpy.int32(slots)
    patience = numpy.int32({patience_together} + min(slots, 1 << 16) * {scattered_save})
    @setup
    @first_look
    row = next_row(signals, n)
    while any_in_warp(row < n):
        if (row < n) & (slot == slots):
            @start
            @aim
            slot = numpy.int32(0)
        idle = numpy.int32(0)
        while True:
            if v_behind:
                @proceed
                if not v_behind:
                    @dense
            @due_saves
            countdown = numpy.int32(countdown - 1)
            @poll
            working = count_in_warp(slot < slots)
            if working == 0:
                break
            idle = numpy.int32(idle + cuda.warpsize - working)
            if idle > patience:
                patience = numpy.int32({patience_apart})
                break
        if (row < n) & (slot == slots):
            @finish
            @store_results
            row = next_row(signals, n)
"""

KERNELS = {"alone": _ALONE, "teams": _TEAMS, "refilling": _REFILLING, "ring": _RING, "parting": _PARTING}
