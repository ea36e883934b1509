// The loop of ring_loop.cu, with or without its ring, for a warp that may go apart; see lowering/warps.py.

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) solve(const Arguments in) {
    Trajectory path;
    path.v_behind = false;
    const unsigned n = in.n;
    const int slots = in.slots;
    int slot = slots, written = slots, wasted = 0;
    bool apart = false;
    Poll poll(in.signals);
    for (unsigned taken = next_row(in.signals, n); __any_sync(WHOLE_WARP, taken < n);) {
        // Spare threads repeat the last trajectory, since a warp that keeps together asks them too.
        const unsigned row = minimum(taken, n - 1);
        if (written == slots && (taken < n || !apart)) {
            path.start(in, row);
            path.aim(in, row);
            slot = written = 0;
        }
        for (int idle = 0; idle < MOST_IDLE;) {
            const bool steps = path.v_behind;
            while (const int busy = __popc(__ballot_sync(WHOLE_WARP, path.v_behind))) {
                if (path.v_behind) path.proceed(in, row);
                poll.after(1);
                if (!apart) {
                    wasted = maximum(wasted, 0) + warpSize - warpSize / ONE_IDLE_IN - busy;
                    apart = wasted > MOST_WASTED;
                }
                // Together, the warp waits only for its slowest.
                if (apart || !__any_sync(WHOLE_WARP, path.v_behind && slot == written)) break;
            }
#if INTERPOLATES
            if (steps && !path.v_behind) path.dense(in, row);
#endif
            const int last = RING ? minimum(written + RING, slots) : apart ? slots : written + 1;
            while (slot < last && !path.v_behind) {
                path.sample(in, row);
                path.store_saved(in, row, RING ? slot & (RING - 1) : slot);
                if (++slot < slots) path.aim(in, row);
            }
            for (; apart ? written < slot : !__any_sync(WHOLE_WARP, slot == written); ++written) {
#if RING
                auto* saved = in.saved + (long long)written * ROWS * n + row;
                for (int i = 0; i < ROWS; ++i, saved += n) *saved = ring[written & (RING - 1)][i][threadIdx.x];
#endif
                if (!apart) wasted -= SCATTERED_SAVE;
            }
            const int working = __popc(__ballot_sync(WHOLE_WARP, written < slots));
            idle += working ? warpSize - working : MOST_IDLE;
        }
        if (taken < n && written == slots) {
            path.finish(in, row);
            path.store_results(in, row);
            taken = next_row(in.signals, n);
        }
    }
}
