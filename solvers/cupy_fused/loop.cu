// The whole solve of one trajectory, in one thread. `Arguments` and `Trajectory` are generated from the program.
// Every array has the trajectories on its last axis, so neighbouring threads touch neighbouring addresses.

extern "C" __global__ void __launch_bounds__(BLOCK_SIZE) solve(const Arguments in) {
    const long long row = (long long)blockIdx.x * BLOCK_SIZE + threadIdx.x;
    if (row >= in.n) return;

    Trajectory path;
    path.start(in, row);
    for (long long slot = 0; slot < in.slots; ++slot) {
        path.aim(in, row);
        while (path.v_behind) {
#if CRUISES
#pragma unroll UNROLL
            for (int left = path.v_plain; left > 0; --left) path.cruise(in, row);
#endif
            path.advance(in, row);
            path.take_detours(in, row);
        }
#if INTERPOLATES
        if (path.v_stale) path.dense(in, row);
#endif
        path.sample(in, row);
        path.store_saved(in, row, slot);
    }
    path.finish(in, row);
    path.store_results(in, row);
}
