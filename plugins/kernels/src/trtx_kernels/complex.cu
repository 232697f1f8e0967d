// A complex number lies in memory as its two parts, so going from one form to the other only copies floats.

template <class In, class Out> __global__ void copy_parts(const In* __restrict__ x, Out* __restrict__ out, int total) {
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < total) out[index] = to<Out>(x[index]);
}
