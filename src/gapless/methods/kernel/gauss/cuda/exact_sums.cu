// The moments in double precision. Each thread sums for one query.
//
// The grid is (tiles of queries, shares of the samples). PRODUCTS lists the TERMS terms, written
// with the local coordinates u[k] and with WEIGHTED(c), which is column c times the kernel.

#define WEIGHTED(c) (weight * columns[c * n + i])

extern "C" __global__ void __launch_bounds__(TILE) exact_sums(
    const double* __restrict__ points,   // (AXES, n)
    const double* __restrict__ columns,  // (c, n)
    const double* __restrict__ boxes,    // (tiles, low or high, AXES)
    long long tiles,
    const double* __restrict__ queries,  // (AXES, q)
    const double* __restrict__ shifts,   // (q): taken off each squared distance
    const double* __restrict__ shape,    // (3, AXES): 1 / h, the centre or NaN, 1 / scale
    double reach,
    double* __restrict__ out)            // (shares, TERMS, q)
{
    const long long n = tiles * TILE, q = (long long)gridDim.x * TILE;
    const long long query = (long long)blockIdx.x * TILE + threadIdx.x;
    const double shift = shifts[query];
    double z[AXES], centre[AXES], totals[TERMS] = {};
#pragma unroll
    for (int k = 0; k < AXES; k++) {
        z[k] = queries[k * q + query];
        centre[k] = isnan(shape[AXES + k]) ? z[k] : shape[AXES + k];
    }

    for (long long tile = blockIdx.y; tile < tiles; tile += gridDim.y) {
        const double *low = boxes + tile * 2 * AXES, *high = low + AXES;
        double nearest = -shift;
#pragma unroll
        for (int k = 0; k < AXES; k++) {
            const double gap = fmax(fmax(low[k] - z[k], z[k] - high[k]), 0.0) * shape[k];
            nearest += gap * gap;
        }
        if (!(nearest < reach * reach)) continue;

        for (long long i = tile * TILE; i < (tile + 1) * TILE; i++) {
            double u[AXES], squares = -shift;
#pragma unroll
            for (int k = 0; k < AXES; k++) {
                const double x = points[k * n + i], apart = (x - z[k]) * shape[k];
                squares += apart * apart;
                u[k] = (x - centre[k]) * shape[2 * AXES + k];
            }
            if (!(squares < 1000)) continue;
            const double weight = exp(-0.5 * squares), terms[TERMS] = {PRODUCTS};
#pragma unroll
            for (int t = 0; t < TERMS; t++) totals[t] += terms[t];
        }
    }
#pragma unroll
    for (int t = 0; t < TERMS; t++) out[(blockIdx.y * TERMS + t) * q + query] = totals[t];
}
