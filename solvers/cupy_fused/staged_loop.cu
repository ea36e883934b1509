// The loop for a program whose stages are a loop; see stepping/program.py.

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) solve(const Arguments in) {
    Trajectory path;
    long long row = (long long)blockIdx.x * LANES + path.lane;
    if (row >= in.n) {
        if (LANES == THREADS) return;
        row = in.n - 1;  // the other teams will wait for this one
    }

    path.start(in, row);
    path.aim(in, row);
    for (Poll poll(in.signals);; poll.after(1)) {
#if DETOURS
        if (due(path.v_behind && !path.v_stepping)) {
            path.detours(in, row);
            continue;  // with a loop of their own, the compiler spills more in the step
        }
#endif
        if (due(path.v_saving)) {
#if INTERPOLATES
            path.dense(in, row);
#endif
            do {
                path.sample(in, row);
                if (path.v_saving) path.store_saved(in, row, path.v_slot);
                path.aim(in, row);
            } while (due(path.v_saving));
        }
        if (!due(path.v_behind)) break;
        path.step(in, row);
    }
    path.finish(in, row);
    path.store_results(in, row);
}
