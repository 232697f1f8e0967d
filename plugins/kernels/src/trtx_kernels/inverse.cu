// A block inverts one matrix by Gauss-Jordan elimination, with the largest pivot of each column.

// For each matrix, `memory` holds it beside the identity, and then one more row and column. Doubles keep the result as
// good as fp32 can hold it, where the matrix is badly conditioned.
template <class In, class Out>
__global__ void invert(const In* __restrict__ x, Out* __restrict__ out, double* memory, int* status, int size) {
    const int width = 2 * size;
    double* both = memory + 1ll * blockIdx.x * (size * width + width + size);
    double *unit = both + size * width, *factors = unit + width;
    x += blockIdx.x * size * size, out += blockIdx.x * size * size;
    for (int i = threadIdx.x; i < size * width; i += blockDim.x) {
        const int row = i / width, column = i % width;
        both[i] = column < size ? float(x[row * size + column]) : float(column - size == row);
    }
    for (int step = 0; step < size; ++step) {
        __syncthreads();
        for (int row = threadIdx.x; row < size; row += blockDim.x) factors[row] = both[row * width + step];
        __syncthreads();
        int best = step;
        for (int row = step + 1; row < size; ++row)
            if (factors[row] * factors[row] > factors[best] * factors[best]) best = row;
        if (factors[best] == 0.) *status = 1;
        for (int column = threadIdx.x; column < width; column += blockDim.x) {
            unit[column] = both[best * width + column] / factors[best];
            both[best * width + column] = both[step * width + column];
        }
        __syncthreads();
        for (int i = threadIdx.x; i < size * width; i += blockDim.x) {
            const int row = i / width;
            both[i] = row == step ? unit[i % width] : both[i] - factors[row == best ? step : row] * unit[i % width];
        }
    }
    __syncthreads();
    for (int i = threadIdx.x; i < size * size; i += blockDim.x)
        out[i] = to<Out>(both[i / size * width + size + i % size]);
}
