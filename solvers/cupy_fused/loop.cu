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
#if POLLS
    Poll poll(in.signals);
#endif
    for (long long slot = 0; slot < in.slots; ++slot) {
        path.aim(in, row);
        while (due(path.v_behind)) {
#if !POLLS
#pragma unroll UNROLL
            for (int left = path.v_plain; left > 0; --left) path.cruise(in, row);
            path.proceed(in, row);
#elif CRUISES
#pragma unroll 1
            for (int left = path.v_plain; left > 0; left -= STEPS_PER_POLL) {
                const int steps = minimum(left, STEPS_PER_POLL);
#pragma unroll UNROLL
                for (int step = steps; step > 0; --step) path.cruise(in, row);
                poll.after(steps);
            }
            path.proceed(in, row);
            poll.after(1);
#else
            // In just this form the compiler keeps the two loops apart, and the look out of a short step's way.
            poll.after(0);
            do path.proceed(in, row);
            while ((--poll.countdown > 0) & due(path.v_behind));
#endif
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
