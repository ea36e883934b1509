// The loop of loop.cu for costly steps and a few saves, at which no thread waits; see lowering/warps.py.

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) solve(const Arguments in) {
    Trajectory path;
    path.v_behind = false;
    const unsigned n = in.n;
    const int slots = in.slots;
    // Saves are counted only so far, which keeps the sum within an int.
    int slot = slots, patience = PATIENCE_TOGETHER + minimum(slots, 1 << 16) * SCATTERED_SAVE;
    Poll poll(in.signals);
    for (unsigned row = next_row(in.signals, in.n); __any_sync(WHOLE_WARP, row < n);) {
        if (row < n && slot == slots) {
            path.start(in, row);
            path.aim(in, row);
            slot = 0;
        }
        for (int idle = 0;;) {
            if (path.v_behind) {
                path.proceed(in, row);
#if INTERPOLATES
                if (!path.v_behind) path.dense(in, row);
#endif
            }
            while (slot < slots && !path.v_behind) {
                path.sample(in, row);
                path.store_saved(in, row, slot);
                if (++slot < slots) path.aim(in, row);
            }
            poll.after(1);
            const int working = __popc(__ballot_sync(WHOLE_WARP, slot < slots));
            if (!working) break;
            if ((idle += warpSize - working) > patience) {
                patience = PATIENCE_APART;
                break;
            }
        }
        if (row < n && slot == slots) {
            path.finish(in, row);
            path.store_results(in, row);
            row = next_row(in.signals, in.n);
        }
    }
}
