// The whole solve of one trajectory, in one thread or one team. `Arguments` and `Trajectory` are generated.
// Every array has the trajectories on its last axis, so neighbouring threads touch neighbouring addresses.

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) solve(const Arguments in) {
    Trajectory path;
    long long row = (long long)blockIdx.x * LANES + path.lane;
    if (row >= in.n) {
        if (LANES == THREADS) return;
        row = in.n - 1;  // the other teams will wait for this one
    }

    path.start(in, row);
    for (long long slot = 0; slot < in.slots; ++slot) {
        path.aim(in, row);
        while (due(path.v_behind)) {
#if CRUISES
#pragma unroll UNROLL
            for (int left = path.v_plain; left > 0; --left) path.cruise(in, row);
#endif
            path.proceed(in, row);
        }
#if INTERPOLATES
        if (due(path.v_stale)) path.dense(in, row);
#endif
        path.sample(in, row);
        path.store_saved(in, row, slot);
    }
    path.finish(in, row);
    path.store_results(in, row);
}
