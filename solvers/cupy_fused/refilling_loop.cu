// The loop of loop.cu for trajectories that save once and may differ in length; see lowering/warps.py.

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) solve(const Arguments in) {
    Trajectory path;
    path.v_behind = false;
    const unsigned n = in.n;
    // Given `n` in place of `in.n`, the compiler schedules a short step a seventh slower.
    for (unsigned row = next_row(in.signals, in.n); __any_sync(WHOLE_WARP, row < n);) {
        if (row < n && !path.v_behind) {
            path.start(in, row);
            path.aim(in, row);
        }
        for (int wasted = 0; wasted < PATIENCE * BURSTS_PER_POLL;) {
            const int busy = __popc(__ballot_sync(WHOLE_WARP, path.v_behind));
            if (!busy) break;
            wasted += (warpSize - busy) * BURSTS_PER_POLL + PATIENCE;  // so even a busy warp comes out to poll
#pragma unroll 1
            for (int left = BURST; left > 0 && path.v_behind; --left) path.proceed(in, row);
        }
        exit_if_asked(in.signals);
        if (row < n && !path.v_behind) {
            path.sample(in, row);
            path.store_saved(in, row, 0);
            path.finish(in, row);
            path.store_results(in, row);
            row = next_row(in.signals, in.n);
        }
    }
}
