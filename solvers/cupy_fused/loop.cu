// The whole solve of one trajectory, in one thread or one team. `Arguments` and `Trajectory` are generated.
// Every array has the trajectories on its last axis, so neighbouring threads touch neighbouring addresses.

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) solve(const Arguments in) {
    Trajectory path;
    // Spare threads repeat the last trajectory, since the others will wait for them.
    const long long row = minimum((long long)blockIdx.x * LANES + path.lane, in.n - 1);

    path.start(in, row);
    path.aim(in, row);
    for (int slot = 0; slot < in.slots;) {
        if (due(path.v_behind)) {
            do {
#if CRUISES
#pragma unroll UNROLL
                for (int left = path.v_plain; left > 0; --left) path.cruise(in, row);
#endif
                path.advance(in, row);
                path.take_detours(in, row);
            } while (due(path.v_behind));
#if INTERPOLATES
            path.dense(in, row);
#endif
        }
        // The saves within one step have a loop of their own, so that the compiler does their common work once.
        do {
            path.sample(in, row);
            path.store_saved(in, row, slot);
            if (++slot == in.slots) break;
            path.aim(in, row);
        } while (!due_nearby(path.v_behind));
    }
    path.finish(in, row);
    path.store_results(in, row);
}
