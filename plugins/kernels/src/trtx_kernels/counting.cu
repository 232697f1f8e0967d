// Ops whose sizes are numbers in a tensor, or follow from them.

constexpr long long LONGEST = 0x7fffffff;

// Its results are empty, so the counts are all that it writes.
template <class T> __global__ void to_lengths(const T* x, int* counts, long long offset) {
    const long long number = x[threadIdx.x];
    counts[threadIdx.x] = -offset <= number && number <= LONGEST - offset ? int(number + offset) : 0;
}

template <class Start, class End, class Step, class Out>
__global__ void float_range(const Start* start, const End* end, const Step* step, Out* out, int* count, int* status,
                            int room) {
    const float first = *start, stride = *step, length = ceilf((float(*end) - first) / stride);
    const bool is_valid = stride != 0.f && length < float(LONGEST);
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index == 0) *count = is_valid ? int(fmaxf(length, 0.f)) : 0;
    if (index == 0 && !is_valid) *status = 1;
    if (index < room) out[index] = to<Out>(float(first + double(stride) * index));
}

// One block adds up the repeats. `stride` is 0 if one number stands for all.
template <class T>
__global__ void __launch_bounds__(THREADS)
repeat_ends(const T* repeats, int* ends, int* count, int* status, int size, int stride) {
    __shared__ long long warp_sums[WARPS];
    __shared__ bool is_valid;
    if (threadIdx.x == 0) is_valid = true;
    long long total = 0;
    for (int first = 0; first < size; first += THREADS) {
        __syncthreads();
        const int index = first + threadIdx.x;
        const long long mine = index < size ? repeats[index * stride] : 0;
        const long long through = total + running_sum(warp_sums, min(max(mine, 0ll), LONGEST));
        if (mine < 0 || through >= LONGEST) is_valid = false;
        if (index < size) ends[index] = int(through);
        total += block_total(warp_sums);
    }
    __syncthreads();
    if (threadIdx.x == 0) *count = is_valid ? int(total) : 0;
    if (threadIdx.x == 0 && !is_valid) *status = 1;
}

// From [outer, size, inner] to [outer, count, inner].
template <class In, class Out>
__global__ void repeat_slices(const In* x, const int* ends, const int* count, Out* out, int outer, int size, int inner,
                              int room) {
    const int index = blockIdx.x * blockDim.x + threadIdx.x, length = *count;
    if (length > room || index >= outer * length * inner) return;
    const int place = index / inner % length, source = first_where(size, [&](int i) { return ends[i] > place; });
    out[index] = to<Out>(x[(index / inner / length * size + source) * inner + index % inner]);
}
