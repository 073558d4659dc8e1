// Copies the lower triangle of G_mm, at every node, out of the table of G.
//
// The grid is (rows, patterns). A missing variable of -1 stands for a row of the identity.

extern "C" __global__ void gather_blocks(
    const double* __restrict__ table,       // (p, p, nodes)
    long long p,
    long long nodes,
    const long long* __restrict__ missing,  // (patterns, size)
    double* __restrict__ blocks)            // (patterns, nodes, size, size)
{
    const long long size = gridDim.x, i = blockIdx.x, pattern = blockIdx.y;
    const long long* variables = missing + pattern * size;
    const bool is_filling = variables[i] < 0;
    double* row = blocks + (pattern * nodes * size + i) * size;
    for (int j = threadIdx.x; j <= i; j += blockDim.x) {
        const double* entry = table + (variables[i] * p + variables[j]) * nodes;
#pragma unroll 4
        for (int node = 0; node < nodes; node++)
            row[node * size * size + j] = is_filling ? (double)(j == i) : entry[node];
    }
}
