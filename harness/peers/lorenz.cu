// The Lorenz sweep written by hand: one thread a trajectory, the state in registers, only rho read and the end written.
// Defined when compiling: REAL, SIGMA, BETA, and STEP, so that dt times the tableau folds into the instructions.
// Tsit5 is from Tsitouras (2011), Computers & Mathematics with Applications 62, 770-775.

typedef REAL real;

struct State {
  real x, y, z;
};

// u + a * k, as three multiply-adds. Coefficients are multiplied in double, then rounded once.
__device__ inline State add(State u, real a, State k) { return {fma(a, k.x, u.x), fma(a, k.y, u.y), fma(a, k.z, u.z)}; }

__device__ inline State times(real a, State k) { return {a * k.x, a * k.y, a * k.z}; }

__device__ inline State lorenz(State u, real rho) {
  return {real(SIGMA) * (u.y - u.x), fma(u.x, rho - u.z, -u.y), fma(u.x, u.y, -real(BETA) * u.z)};
}

__device__ inline void store(real* end, int n, int i, State u) {
  end[i] = u.x;
  end[size_t(n) + i] = u.y;
  end[2 * size_t(n) + i] = u.z;
}

// One Tsit5 step from u, given k[0] = f(u). Fills k[1..6]; k[6] is f at the result.
template <bool fixed>
__device__ inline State tsit5_step(State u, State (&k)[7], real rho, real h) {
  constexpr double A[6][6] = {
      {0.161},
      {-0.008480655492356989, 0.335480655492357},
      {2.8971530571054935, -6.359448489975075, 4.3622954328695815},
      {5.325864828439257, -11.748883564062828, 7.4955393428898365, -0.09249506636175525},
      {5.86145544294642, -12.92096931784711, 8.159367898576159, -0.071584973281401, -0.028269050394068383},
      {0.09646076681806523, 0.01, 0.4798896504144996, 1.379008574103742, -3.290069515436081, 2.324710524099774}};
  State v;
#pragma unroll
  for (int s = 0; s < 6; s++) {
    v = fixed ? add(u, STEP * A[s][0], k[0]) : times(A[s][0], k[0]);
#pragma unroll
    for (int j = 1; j <= s; j++) v = add(v, fixed ? STEP * A[s][j] : A[s][j], k[j]);
    if (!fixed) v = add(u, h, v);
    k[s + 1] = lorenz(v, rho);
  }
  return v;
}

extern "C" __global__ void rk4_fixed(const real* __restrict__ rhos, real* __restrict__ end, int n, real x, real y,
                                     real z, int steps) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  const real rho = rhos[i];
  State u = {x, y, z};
#pragma unroll 4
  for (int step = 0; step < steps; step++) {
    const State k1 = lorenz(u, rho);
    const State k2 = lorenz(add(u, STEP / 2, k1), rho);
    const State k3 = lorenz(add(u, STEP / 2, k2), rho);
    const State k4 = lorenz(add(u, STEP, k3), rho);
    u = add(add(add(add(u, STEP / 6, k1), STEP / 3, k2), STEP / 3, k3), STEP / 6, k4);
  }
  store(end, n, i, u);
}

extern "C" __global__ void tsit5_fixed(const real* __restrict__ rhos, real* __restrict__ end, int n, real x, real y,
                                       real z, int steps) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  const real rho = rhos[i];
  State u = {x, y, z}, k[7];
  k[0] = lorenz(u, rho);
#pragma unroll 4
  for (int step = 0; step < steps; step++) {
    u = tsit5_step<true>(u, k, rho, STEP);
    k[0] = k[6];
  }
  store(end, n, i, u);
}

// Step control needs three digits, so it runs in float with the fast intrinsics whatever `real` is.
__device__ inline float scaled_square(real error, real before, real after, float rtol, float atol) {
  const float ratio = __fdividef(float(error), fmaf(rtol, fmaxf(fabsf(float(before)), fabsf(float(after))), atol));
  return ratio * ratio;
}

// A trajectory that does not reach the end of the span in max_steps is stored as NaN.
extern "C" __global__ void tsit5_adaptive(const real* __restrict__ rhos, real* __restrict__ end, int n, real x, real y,
                                          real z, real span, real h, float rtol, float atol, int max_steps) {
  constexpr double E[7] = {-0.00178001105222577714, -0.0008164344596567469, 0.007880878010261995, -0.1447110071732629,
                           0.5823571654525552,      -0.45808210592918697,   1.0 / 66};
  constexpr float LOG_FLOOR = -13.29f;  // log2(1e-4)
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  const real rho = rhos[i];
  State u = {x, y, z}, k[7];
  k[0] = lorenz(u, rho);
  real left = span;
  float log_previous = LOG_FLOOR;
  for (int step = 0; left > 0 && step < max_steps; step++) {
    h = fmin(h, left);
    const State v = tsit5_step<false>(u, k, rho, h);
    State e = times(E[0], k[0]);
#pragma unroll
    for (int j = 1; j < 7; j++) e = add(e, E[j], k[j]);
    const float sum = scaled_square(e.x, u.x, v.x, rtol, atol) + scaled_square(e.y, u.y, v.y, rtol, atol) +
                      scaled_square(e.z, u.z, v.z, rtol, atol);
    const float log_error = 0.5f * __log2f(sum * (float(h) * float(h) * (1.f / 3)));
    float exponent = -0.14f * log_error;  // a PI controller, in logarithms
    if (log_error <= 0) {
      exponent += 0.08f * log_previous;
      log_previous = fmaxf(log_error, LOG_FLOOR);
      left -= h;
      u = v;
      k[0] = k[6];
    }
    h *= fminf(fmaxf(0.9f * exp2f(exponent), 0.2f), 10.f);
  }
  const real failed = nanf("");
  store(end, n, i, left > 0 ? State{failed, failed, failed} : u);
}
