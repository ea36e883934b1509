// Enough of CUDA to run a kernel on one host thread. A block's threads are coroutines, and count as one warp. Each runs
// until it meets the others, and the order alternates, so that a missing wait shows.

#include <math.h>
#include <stdlib.h>
#include <ucontext.h>

#define __global__
#define __device__
#define __noinline__
#define __shared__ static
#define __forceinline__ inline
#define warpSize blockDim.x
#define __launch_bounds__(...)
#define LARGE_BOARD BOARD

static struct { unsigned x; } blockIdx, threadIdx, gridDim, blockDim;
struct float4 { float x, y, z, w; };
struct double2 { double x, y; };
template <class T> T __ldg(const T* place) { return *place; }
static float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
static int __double2hiint(double x) { return __builtin_bit_cast(long long, x) >> 32; }
static int __double2loint(double x) { return __builtin_bit_cast(long long, x); }
static int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
static double __hiloint2double(int high, unsigned low) { return __builtin_bit_cast(double, (long long)high << 32 | low); }
static int __popc(unsigned bits) { return __builtin_popcount(bits); }
static unsigned atomicAdd(unsigned* place, unsigned amount) { return (*place += amount) - amount; }

constexpr int MOST_THREADS = 1024, STACK_BYTES = 1 << 24;
static ucontext_t scheduler, contexts[MOST_THREADS];
static bool waiting[MOST_THREADS];
static unsigned votes, tally;

static unsigned meet(bool vote) {
    votes |= (unsigned)vote << threadIdx.x % 32;
    waiting[threadIdx.x] = true;
    swapcontext(&contexts[threadIdx.x], &scheduler);
    return tally;
}
static void exit_thread() { setcontext(&scheduler); }
static void __syncthreads() { meet(false); }
static void meet_anywhere() { meet(false); }
static int same_in_warp(int x) { return x; }
static bool __syncthreads_or(bool vote) { return meet(vote); }
static bool __any_sync(unsigned, bool vote) { return meet(vote); }
static unsigned __ballot_sync(unsigned, bool vote) { return meet(vote); }

// Whether all of a block's threads came to every meeting.
template <class Kernel> bool run_grid(unsigned blocks, unsigned threads, Kernel kernel) {
    static Kernel* current;
    static char* stacks[MOST_THREADS];
    current = &kernel, gridDim.x = blocks, blockDim.x = threads;
    for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
        for (unsigned i = 0; i < threads; ++i) {
            getcontext(&contexts[i]);
            contexts[i].uc_stack = {stacks[i] = stacks[i] ? stacks[i] : (char*)malloc(STACK_BYTES), 0, STACK_BYTES};
            contexts[i].uc_link = &scheduler;
            makecontext(&contexts[i], [] { (*current)(); }, 0);
        }
        for (unsigned round = blockIdx.x, present = threads; present; ++round) {
            present = votes = 0;
            for (unsigned i = 0; i < threads; ++i) {
                threadIdx.x = round % 2 ? i : threads - 1 - i;
                waiting[threadIdx.x] = false;
                swapcontext(&scheduler, &contexts[threadIdx.x]);
                present += waiting[threadIdx.x];
            }
            if (present % threads) return false;
            tally = votes;
        }
    }
    return true;
}
