// Conversions, wide accesses and warp reductions that all kernels share.

constexpr unsigned ALL_LANES = 0xffffffffu;

template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;

// Floats of different types meet in fp32.
template <class To, class From> __device__ __forceinline__ To to(From value) {
    if constexpr (is_same<To, From>) return value;
    else return To(float(value));
}

// The sum of some counts, or -1 if one is negative or they add up to more than `most`.
template <class Count> __device__ int checked_total(const Count* counts, int number, int most) {
    int total = 0;
    for (int i = 0; i < number; ++i) {
        if (counts[i] < 0 || counts[i] > most - total) return -1;
        total += int(counts[i]);
    }
    return total;
}

// N elements that move in one access.
template <class T, int N> struct alignas(sizeof(T) * N) Pack {
    T at[N];
};

template <int N, class T> __device__ __forceinline__ Pack<T, N> load_pack(const T* from) {
    return *reinterpret_cast<const Pack<T, N>*>(from);
}

template <int N, class T> __device__ __forceinline__ void store_pack(T* target, const Pack<T, N>& pack) {
    *reinterpret_cast<Pack<T, N>*>(target) = pack;
}

template <class To, class From, int N> __device__ __forceinline__ Pack<To, N> to_pack(const Pack<From, N>& pack) {
    if constexpr (is_same<To, From>) {
        return pack;
    } else {
        Pack<To, N> converted;
#pragma unroll
        for (int i = 0; i < N; ++i) converted.at[i] = to<To>(pack.at[i]);
        return converted;
    }
}

// Every lane of the warp takes part, and gets the result.
template <class T, class Combine> __device__ __forceinline__ T warp_reduce(T value, Combine combine) {
#pragma unroll
    for (int step = 16; step; step /= 2) value = combine(value, __shfl_xor_sync(ALL_LANES, value, step));
    return value;
}
