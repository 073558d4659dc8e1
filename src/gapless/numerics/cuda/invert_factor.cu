// Replaces each matrix A = L L^T of a stack, of at most LEAF rows, by the inverse of L.
//
// A warp takes one matrix. Each thread holds a row of L and a column of the inverse in its
// registers, and reads the other rows from the other threads. A smaller matrix is extended by the
// identity, so that all loops can be unrolled.

extern "C" __global__ void invert_factor(
    double* stack, long long count, long long size, long long row_step, long long matrix_step)
{
    const unsigned WARP = 0xffffffff;
    const long long number = (long long)blockIdx.x * blockDim.y + threadIdx.y;
    if (number >= count) return;
    double* A = stack + number * matrix_step;
    const int own = threadIdx.x;

    double row[LEAF];
#pragma unroll
    for (int j = 0; j < LEAF; j++)
        row[j] = own < size && j <= own ? A[own * row_step + j] : (j == own);

    // Cholesky's method, column after column. The diagonal is kept as its reciprocal.
#pragma unroll
    for (int k = 0; k < LEAF; k++) {
        const double reciprocal = rsqrt(__shfl_sync(WARP, row[k], k));
        const double entry = row[k] * reciprocal;
#pragma unroll
        for (int j = k + 1; j < LEAF; j++) row[j] -= entry * __shfl_sync(WARP, entry, j);
        row[k] = own == k ? reciprocal : entry;
    }

    // Forward substitution, for this thread's column of the identity.
    double column[LEAF];
#pragma unroll
    for (int i = 0; i < LEAF; i++) {
        double rest = i == own;
#pragma unroll
        for (int k = 0; k < i; k++) rest -= __shfl_sync(WARP, row[k], i) * column[k];
        column[i] = rest * __shfl_sync(WARP, row[i], i);
        if (i < size && own < size) A[i * row_step + own] = column[i];
    }
}
