// The kernel-weighted sums of a few columns, in single precision on the tensor cores.
//
// The exponent -|z - x|^2 / 2 is z.x - |z|^2 / 2 - |x|^2 / 2, and the dot products of many queries
// and samples are a matrix product. Coordinates are measured from the middle of the queries' tile,
// which keeps the three parts small. Tensor cores take numbers of 11 bits, so each coordinate is
// split in two, and three products give 22.
//
// The grid is (tiles of queries, shares of the samples). A block has four warps of 64 queries.
// The instruction multiplies 16 queries by 8 samples along 8 axes. Within a warp, the thread
// 4 * group + part supplies the axes part and part + 4 of the queries group and group + 8 and of
// the sample group. It receives those two queries' products with the samples 2 * part and next.

#define STEPS ((AXES + 7) / 8)
#define THREADS (TILE / 2)

constexpr unsigned WARP = 0xffffffff;
// In these units of the bandwidth, the kernel is a power of 2.
constexpr double ROOT_LOG2_E = 1.2011224087864498;

__device__ float leading_bits(float x)
{
    return __uint_as_float((__float_as_uint(x) + 0x1000) & 0xffffe000);
}

__device__ void multiply_add(float (&sums)[4], const float (&z)[4], float x0, float x1)
{
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(__float_as_uint(z[0])), "r"(__float_as_uint(z[1])), "r"(__float_as_uint(z[2])),
          "r"(__float_as_uint(z[3])), "r"(__float_as_uint(x0)), "r"(__float_as_uint(x1)));
}

__device__ float power_of_two(float exponent)
{
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
    return power;
}

__device__ float over_parts(float x)
{
    x += __shfl_xor_sync(WARP, x, 1);
    return x + __shfl_xor_sync(WARP, x, 2);
}

extern "C" __global__ void __launch_bounds__(THREADS) rough_sums(
    const double* __restrict__ points,       // (AXES, n)
    const float* __restrict__ columns,       // (COLUMNS, n)
    const double* __restrict__ boxes,        // (tiles, low or high, AXES)
    long long tiles,
    const double* __restrict__ queries,      // (AXES, q)
    const double* __restrict__ query_boxes,
    const double* __restrict__ middles,      // (AXES, tiles of queries)
    const double* __restrict__ inverse_h,
    double reach,
    double* __restrict__ out)                // (shares, COLUMNS, q)
{
    // Half a tile of samples: for each part, its two axes' leading bits and then the rest of them.
    __shared__ float4 split[STEPS][THREADS][4];
    __shared__ __align__(8) float own_part[THREADS], values[COLUMNS][THREADS];
    __shared__ double middle[AXES], scale[AXES];

    const long long n = tiles * TILE, q = (long long)gridDim.x * TILE;
    const int thread = threadIdx.x, lane = thread % 32, group = lane / 4, part = lane % 4;
    const long long first = (long long)blockIdx.x * TILE + thread / 32 * 64 + group;
    if (thread < AXES) {
        middle[thread] = middles[thread * gridDim.x + blockIdx.x];
        scale[thread] = inverse_h[thread] * ROOT_LOG2_E;
    }
    __syncthreads();
    auto coordinate = [&](const double* rows, long long length, long long i, int axis) {
        return axis < AXES ? (float)((rows[axis * length + i] - middle[axis]) * scale[axis]) : 0.f;
    };

    float z_high[4][STEPS][4], z_low[4][STEPS][4], z_part[4][2] = {};
#pragma unroll
    for (int m = 0; m < 4; m++) {
#pragma unroll
        for (int e = 0; e < 4 * STEPS; e++) {
            const float z = coordinate(queries, q, first + 16 * m + e % 2 * 8, e / 2 * 4 + part);
            z_high[m][e / 4][e % 4] = leading_bits(z);
            z_low[m][e / 4][e % 4] = leading_bits(z - leading_bits(z));
            z_part[m][e % 2] -= 0.5f * z * z;
        }
        z_part[m][0] = over_parts(z_part[m][0]);
        z_part[m][1] = over_parts(z_part[m][1]);
    }

    double totals[2][COLUMNS] = {};  // of the queries first + 16 * part, and 8 after it
    for (long long tile = blockIdx.y; tile < tiles; tile += gridDim.y) {
        float nearest = 0;  // between the two boxes; each lane takes an axis
        if (lane < AXES) {
            const double *box = boxes + tile * 2 * AXES + lane;
            const double *own = query_boxes + (long long)blockIdx.x * 2 * AXES + lane;
            const double gap = fmax(fmax(box[0] - own[AXES], own[0] - box[AXES]), 0.0);
            nearest = gap * inverse_h[lane];
            nearest *= nearest;
        }
#pragma unroll
        for (int other = 16; other; other /= 2) nearest += __shfl_xor_sync(WARP, nearest, other);
        if (!(nearest < (float)(reach * reach))) continue;

        float sums[4][2][COLUMNS] = {};
        for (long long i = tile * TILE + thread; i < (tile + 1) * TILE; i += THREADS) {
            __syncthreads();
            float squares = 0;
#pragma unroll
            for (int e = 0; e < 4 * STEPS; e++) {
                const float a = coordinate(points, n, i, e / 4 * 8 + e % 4);
                const float b = coordinate(points, n, i, e / 4 * 8 + e % 4 + 4);
                const float a_high = leading_bits(a), b_high = leading_bits(b);
                split[e / 4][thread][e % 4] = make_float4(
                    a_high, b_high, leading_bits(a - a_high), leading_bits(b - b_high));
                squares += a * a + b * b;
            }
            own_part[thread] = -0.5f * squares;
#pragma unroll
            for (int c = 0; c < COLUMNS; c++) values[c][thread] = columns[c * n + i];
            __syncthreads();

#pragma unroll 4
            for (int sample = 0; sample < THREADS; sample += 8) {
                const float2 x_part = *(const float2*)&own_part[sample + 2 * part];
#pragma unroll
                for (int m = 0; m < 4; m++) {
                    float exponents[4] = {
                        z_part[m][0] + x_part.x, z_part[m][0] + x_part.y,
                        z_part[m][1] + x_part.x, z_part[m][1] + x_part.y};
#pragma unroll
                    for (int step = 0; step < STEPS; step++) {
                        const float4 x = split[step][sample + group][part];
                        multiply_add(exponents, z_high[m][step], x.x, x.y);
                        multiply_add(exponents, z_high[m][step], x.z, x.w);
                        multiply_add(exponents, z_low[m][step], x.x, x.y);
                    }
#pragma unroll
                    for (int e = 0; e < 4; e++) {
                        const float weight = power_of_two(exponents[e]);
#pragma unroll
                        for (int c = 0; c < COLUMNS; c++) {
                            const float2 value = *(const float2*)&values[c][sample + 2 * part];
                            sums[m][e / 2][c] += weight * (e % 2 ? value.y : value.x);
                        }
                    }
                }
            }
        }
#pragma unroll
        for (int e = 0; e < 2 * COLUMNS; e++) {
            float kept = 0;
#pragma unroll
            for (int m = 0; m < 4; m++) {
                const float sum = over_parts(sums[m][e % 2][e / 2]);
                kept = m == part ? sum : kept;
            }
            totals[e % 2][e / 2] += kept;
        }
    }
#pragma unroll
    for (int e = 0; e < 2 * COLUMNS; e++)
        out[(blockIdx.y * COLUMNS + e / 2) * q + first + 16 * part + e % 2 * 8] = totals[e % 2][e / 2];
}
