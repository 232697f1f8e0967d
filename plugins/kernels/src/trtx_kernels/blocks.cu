// Sums over a block of the largest size, and a search.

constexpr int THREADS = 1024;
constexpr int WARPS = THREADS / 32;

// The sum of `value` over this thread and those before it. A barrier must come before `warp_sums` is used for another.
template <class T> __device__ __forceinline__ T running_sum(T* warp_sums, T value) {
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
#pragma unroll
    for (int step = 1; step < 32; step *= 2) {
        T before = __shfl_up_sync(ALL_LANES, value, step);
        if (lane >= step) value += before;
    }
    if (lane == 31) warp_sums[warp] = value;
    __syncthreads();
    return value + warp_reduce(lane < warp ? warp_sums[lane] : T(0), [](T a, T b) { return a + b; });
}

// After `running_sum`, the sum over all threads.
template <class T> __device__ __forceinline__ T block_total(const T* warp_sums) {
    return warp_reduce(warp_sums[threadIdx.x % 32], [](T a, T b) { return a + b; });
}

// The first place below `size` of which `holds` is true, as it is of all later ones. Or else `size`.
template <class Test> __device__ __forceinline__ int first_where(int size, Test holds) {
    int low = 0;
    while (low < size) {
        const int middle = low + (size - low) / 2;
        if (holds(middle)) size = middle;
        else low = middle + 1;
    }
    return low;
}
