// The loop of loop.cu for trajectories that save often and take different steps; see lowering/warps.py.

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) solve(const Arguments in) {
    Trajectory path;
    // Spare threads repeat the last trajectory, since the warp asks them too.
    const long long row = minimum((long long)blockIdx.x * THREADS + threadIdx.x, in.n - 1);
    const int slots = in.slots;
    auto* saved = in.saved + row;

    path.start(in, row);
    path.aim(in, row);
    Poll poll(in.signals);
    for (int slot = 0, written = 0; written < slots;) {
        if (path.v_behind) {
            do {
                path.proceed(in, row);
                poll.after(1);
            } while (path.v_behind && slot == written);  // the warp waits only for its slowest
#if INTERPOLATES
            if (!path.v_behind) path.dense(in, row);
#endif
        }
        for (const int last = minimum(written + RING, slots); slot < last && !path.v_behind;) {
            path.sample(in, row);
            path.store_saved(in, row, slot % (unsigned)RING);
            if (++slot < slots) path.aim(in, row);
        }
        for (; !__any_sync(WHOLE_WARP, slot == written); ++written)
            for (int i = 0; i < ROWS; ++i, saved += in.n) *saved = ring[written % (unsigned)RING][i][threadIdx.x];
    }
    path.finish(in, row);
    path.store_results(in, row);
}
