// Adds each pattern's residual covariance S, once for each record, to the lower triangle of the sum.
//
// S_ij interpolates T_ij between the nodes, by the weights of `_residual_block` on the CPU.
// A block of threads owns one row of the sum, and takes the patterns in order. So no two blocks
// write to one place, and the sum is the same in every run.

extern "C" __global__ void add_residuals(
    const double* __restrict__ inverses,    // (patterns, nodes, size, size): T / scale
    const double* __restrict__ scale,       // (nodes)
    const double* __restrict__ factors,     // (patterns, size, 2, lanes)
    const double* __restrict__ mu,          // (patterns, size)
    const double* __restrict__ variance,    // (patterns, size): S_jj, which is 0 for a constant
    const long long* __restrict__ missing,  // (patterns, size)
    const int* __restrict__ rows,           // (p, patterns): the variable's row in S, or -1
    const long long* __restrict__ repeats,  // (patterns): 0 for those that are not solved
    long long patterns, long long size, long long nodes, long long lanes,
    double* sum)                            // (p, p)
{
    double* row = sum + (long long)blockIdx.x * gridDim.x;
    for (long long pattern = 0; pattern < patterns; pattern++) {
        const int i = rows[blockIdx.x * patterns + pattern];
        const long long first = pattern * size;
        if (i < 0 || repeats[pattern] == 0 || variance[first + i] == 0) continue;
        const double mu_i = mu[first + i];
        const double* at_i = factors + (first + i) * 2 * lanes;
        const double* T = inverses + (first * nodes + i) * size;
        for (int j = threadIdx.x; j <= i; j += blockDim.x) {
            const double mu_j = mu[first + j];
            const double* at_j = factors + (first + j) * 2 * lanes;
            const bool apart = fabs(mu_j - mu_i) > 1e-7 * mu_i;
            double entry = 0;
#pragma unroll 4
            for (int node = 0; node < nodes; node++) {
                const double weight = apart ? mu_j * at_i[node] - mu_i * at_j[node]
                                            : at_i[node] - at_i[lanes + node];
                entry += weight * scale[node] * T[node * size * size + j];
            }
            if (apart) entry /= mu_j - mu_i;
            if (j == i || variance[first + j] == 0) entry = variance[first + j];
            row[missing[first + j]] += repeats[pattern] * entry;
        }
        __syncthreads();
    }
}
