// Lets a host compiler build a .cu file, so that a test can run its kernels one thread at a time.
#include <math.h>
#define __device__
#define __global__
#define __fdividef(a, b) ((a) / (b))
#define __log2f log2f
struct Index {
  int x;
};
Index blockIdx = {0}, blockDim = {1}, threadIdx = {0};
