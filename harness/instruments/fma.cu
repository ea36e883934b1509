// Nothing but multiply-adds, in CHAINS independent chains a thread so that none waits for the one before.
extern "C" __global__ void multiply_add(REAL* sums, REAL slope, REAL offset, int rounds) {
  REAL x[CHAINS];
#pragma unroll
  for (int chain = 0; chain < CHAINS; chain++) x[chain] = threadIdx.x + chain;  // equal chains would be merged

#pragma unroll 1
  for (int round = 0; round < rounds; round++) {
#pragma unroll
    for (int k = 0; k < UNROLL * CHAINS; k++) x[k % CHAINS] = fma(x[k % CHAINS], slope, offset);
  }

  REAL sum = 0;
#pragma unroll
  for (int chain = 0; chain < CHAINS; chain++) sum += x[chain];
  sums[blockIdx.x * blockDim.x + threadIdx.x] = sum;
}
