// The graph's operations that C lacks.

#define INLINE __device__ __forceinline__
#define CALLED(name) template <class... T> __device__ __noinline__ auto called_##name(T... x) { return name(x...); }

// Whether to run a block. Where teams share the trajectories, all threads must reach each wait, so all run it or none.
INLINE bool due(bool flag) { return LANES == THREADS ? flag : __syncthreads_or(flag); }
constexpr unsigned WHOLE_WARP = 0xffffffff;

#define BOARD(type, size) __shared__ type board[size];
#ifdef __CUDA_ARCH__
#define LARGE_BOARD(type, size) extern __shared__ type board[];
INLINE void exit_thread() { asm volatile("exit;"); }  // a `return` could change where a warp's threads meet again
// Unlike at `__syncthreads`, warps may come to a named barrier from different places in the code.
INLINE void meet_anywhere() { asm volatile("bar.sync 1, %0;" ::"n"(THREADS) : "memory"); }
INLINE int same_in_warp(int x) { return __shfl_sync(WHOLE_WARP, x, 0); }  // so the compiler knows that none diverges
#endif

INLINE void exit_if_asked(const volatile unsigned* signals) {
    if (due(signals[STOP])) exit_thread();
}

INLINE unsigned next_row(unsigned* signals, unsigned n) {
    const unsigned row = atomicAdd(signals + TAKEN, 1u);
    // Each thread asks once too often. The last to do so readies the counter for the next launch.
    if (row + 1 == n + gridDim.x * blockDim.x) signals[TAKEN] = 0;
    return row;
}

// Looks whether the host has asked the kernel to stop: early on, and then every so many steps.
struct Poll {
    const unsigned* const signals;
    int countdown = FIRST_POLL;

    INLINE Poll(const unsigned* signals) : signals(signals) {
        if (!FIRST_POLL) look();
    }
    INLINE void look() {
        countdown = STEPS_PER_POLL;
        exit_if_asked(signals);
    }
    INLINE void after(int steps) {
        if (__builtin_expect((countdown -= steps) <= 0, 0)) look();
    }
};

// An array in the workspace, where a warp's threads have each element side by side, each in the room of a real.
template <class T, class Real> struct Strided {
    Real* first;

    INLINE Strided(Real* workspace, long long per_thread, long long start) {
        const long long thread = (long long)blockIdx.x * blockDim.x + threadIdx.x;
        first = workspace + (thread / WARP * per_thread + start) * WARP + thread % WARP;
    }
    INLINE T& operator[](int index) const { return *reinterpret_cast<T*>(first + index * WARP); }
};

INLINE float4 load_wide(const float* place) { return __ldg((const float4*)place); }
INLINE double2 load_wide(const double* place) { return __ldg((const double2*)place); }

template <class A, class B> INLINE auto pick(bool first, A a, B b) { return first ? a : b; }
template <class T> INLINE T maximum(T a, T b) { return a > b || a != a ? a : b; }
template <class T> INLINE T minimum(T a, T b) { return a < b || a != a ? a : b; }

// `fmax` and `fmin` need drop only their first argument's NaN, and for doubles a comparison is the cheaper way.
INLINE float larger(float a, float b) { return fmaxf(a, b); }
INLINE float smaller(float a, float b) { return fminf(a, b); }
INLINE double larger(double a, double b) { return a > b ? a : b; }
INLINE double smaller(double a, double b) { return a < b ? a : b; }

// Doubles' high words are in the order of floats, whose maximum is one instruction.
INLINE float magnitude(float a, float b) { return fmaxf(fabsf(a), fabsf(b)); }
INLINE double magnitude(double a, double b) {
    const float high = magnitude(__int_as_float(__double2hiint(a)), __int_as_float(__double2hiint(b)));
    return __hiloint2double(__float_as_int(high), 0);
}

// A float's bits are nearly its logarithm, and this constant makes the worst error least.
INLINE float rough_reciprocal(float x) { return __int_as_float(0x7ef311c7u - __float_as_int(x)); }

INLINE unsigned long long wide_product(unsigned a, unsigned b) {
#ifdef __CUDA_ARCH__
    unsigned long long y;  // spelt out, or the compiler multiplies once for each half
    asm("mul.wide.u32 %0, %1, %2;" : "=l"(y) : "r"(a), "r"(b));
    return y;
#else
    return (unsigned long long)a * b;
#endif
}
INLINE unsigned mulhi(unsigned a, unsigned b) { return wide_product(a, b) >> 32; }
INLINE unsigned mullo(unsigned a, unsigned b) { return wide_product(a, b); }

#ifdef __CUDA_ARCH__
#define APPROXIMATE(name, type, instruction, constraint, exact) \
    INLINE type name(type x) { type y; asm(instruction " %0, %1;" : "=" constraint(y) : constraint(x)); return y; }
#else  // built for the host, to be tested there
INLINE double six_digits(double x) { return __builtin_bit_cast(double, __builtin_bit_cast(long long, x) >> 32 << 32); }
#define APPROXIMATE(name, type, instruction, constraint, exact) INLINE type name(type x) { return exact; }
#endif
APPROXIMATE(fast_reciprocal, double, "rcp.approx.ftz.f64", "d", six_digits(1 / x))
APPROXIMATE(fast_reciprocal_sqrt, double, "rsqrt.approx.ftz.f64", "d", six_digits(1 / sqrt(x)))
APPROXIMATE(fast_reciprocal, float, "rcp.approx.ftz.f32", "f", 1 / x)
APPROXIMATE(fast_sqrt, float, "sqrt.approx.ftz.f32", "f", sqrtf(x))
APPROXIMATE(fast_log2, float, "lg2.approx.ftz.f32", "f", log2f(x))
APPROXIMATE(fast_exp2, float, "ex2.approx.ftz.f32", "f", exp2f(x))
APPROXIMATE(fast_sin, float, "sin.approx.ftz.f32", "f", sinf(x))
APPROXIMATE(fast_cos, float, "cos.approx.ftz.f32", "f", cosf(x))

#if __CUDA_ARCH__ >= 800
INLINE float maximum(float a, float b) { float y; asm("max.NaN.f32 %0, %1, %2;" : "=f"(y) : "f"(a), "f"(b)); return y; }
INLINE float minimum(float a, float b) { float y; asm("min.NaN.f32 %0, %1, %2;" : "=f"(y) : "f"(a), "f"(b)); return y; }
#endif
