// Sums outer products over trajectories, terms and slots. A library's batched product would give each of its few small
// results one multiprocessor, and would first copy the factors out of `saved`.
// real, ROWS, COLUMNS, DOWN, ACROSS and CHUNK are defined before this. A thread sums DOWN x ACROSS elements.

constexpr int SIDE = 8, GROUPS = 4, THREADS = SIDE * SIDE * GROUPS;
constexpr int WIDE = 16 / sizeof(real), PITCH = CHUNK + WIDE;  // which spreads a tile's rows over the banks
struct __align__(16) Wide { real at[WIDE]; };

template <int TILE_ROWS>
__device__ void load(real (*tile)[PITCH], const real* rows, int count, long long n, long long first) {
#pragma unroll
    for (int place = threadIdx.x; place < TILE_ROWS * CHUNK; place += THREADS) {
        const int row = place / CHUNK, k = place % CHUNK;
        tile[row][k] = row < count && first + k < n ? rows[row * n + first + k] : real(0);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) summed_products(
    const real* __restrict__ left, const real* __restrict__ right, real* __restrict__ sums,
    unsigned slots, unsigned terms, long long slot_stride, long long n
) {
    __shared__ __align__(16) real lefts[SIDE * DOWN][PITCH];
    __shared__ __align__(16) real rights[SIDE * ACROSS][PITCH];
    const int top = blockIdx.y * SIDE * DOWN, side = blockIdx.z * SIDE * ACROSS;
    const int x = threadIdx.x % SIDE, y = threadIdx.x / SIDE % SIDE, group = threadIdx.x / (SIDE * SIDE);
    const unsigned chunks = (n + CHUNK - 1) / CHUNK;
    real sum[DOWN][ACROSS] = {};
    for (unsigned job = blockIdx.x; job < slots * terms * chunks; job += gridDim.x) {
        const long long first = job % chunks * CHUNK, term = job / chunks % terms, slot = job / chunks / terms;
        __syncthreads();
        load<SIDE * DOWN>(lefts, left + slot * slot_stride + (term * ROWS + top) * n, ROWS - top, n, first);
        load<SIDE * ACROSS>(rights, right + slot * slot_stride + (term * COLUMNS + side) * n, COLUMNS - side, n, first);
        __syncthreads();
#pragma unroll
        for (int k = group * WIDE; k < CHUNK; k += GROUPS * WIDE) {
            Wide across[ACROSS];
#pragma unroll
            for (int j = 0; j < ACROSS; ++j) across[j] = *(const Wide*)&rights[x + SIDE * j][k];
#pragma unroll
            for (int i = 0; i < DOWN; ++i) {
                const Wide down = *(const Wide*)&lefts[y + SIDE * i][k];
#pragma unroll
                for (int j = 0; j < ACROSS; ++j) {
#pragma unroll
                    for (int w = 0; w < WIDE; ++w) sum[i][j] += down.at[w] * across[j].at[w];
                }
            }
        }
    }
    real* own = sums + (blockIdx.x * GROUPS + group) * (long long)(ROWS * COLUMNS);
#pragma unroll
    for (int i = 0; i < DOWN; ++i) {
#pragma unroll
        for (int j = 0; j < ACROSS; ++j) {
            const int row = top + y + SIDE * i, column = side + x + SIDE * j;
            if (row < ROWS && column < COLUMNS) own[row * COLUMNS + column] = sum[i][j];
        }
    }
}
