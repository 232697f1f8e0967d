// A block finds the k-th smallest element of one row, bit by bit: first its value, and then which of the equal ones it is.

// Numbers that order as the values do. NaN is the largest, and the two zeros are a tie.
template <class T> __device__ unsigned long long order_of(T value) {
    if constexpr (is_same<T, long long>) {
        return value ^ 1ull << 63;
    } else if constexpr (is_same<T, int>) {
        return value ^ 1u << 31;
    } else {
        const float number = value;
        const unsigned pattern = __float_as_uint(number == 0.f ? 0.f : number);
        return number != number ? ~0u : pattern >> 31 ? ~pattern : pattern | 1u << 31;
    }
}

// X is [any, length, inner].
template <class In, class Out>
__global__ void __launch_bounds__(THREADS)
kth_smallest(const In* __restrict__ x, Out* __restrict__ out, long long* __restrict__ indices, int length, int inner, int k) {
    __shared__ int warp_sums[WARPS];
    const In* row = x + blockIdx.x / inner * length * inner + blockIdx.x % inner;
    // How many elements come before one of this order at this place.
    auto before = [&](unsigned long long order, int place) {
        int count = 0;
        for (int i = threadIdx.x; i < length; i += THREADS) {
            const unsigned long long own = order_of(row[i * inner]);
            count += own < order || (own == order && i < place);
        }
        __syncthreads();
        running_sum(warp_sums, count);
        return block_total(warp_sums);
    };
    unsigned long long order = 0;
    for (int bit = sizeof(In) == 8 ? 63 : 31; bit >= 0; --bit)
        if (before(order | 1ull << bit, 0) < k) order |= 1ull << bit;
    const int place = first_where(length, [&](int place) { return before(order, place + 1) >= k; });
    if (threadIdx.x) return;
    if (out) out[blockIdx.x] = to<Out>(row[place * inner]);
    if (indices) indices[blockIdx.x] = place;
}
