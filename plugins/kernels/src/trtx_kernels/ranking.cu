// A block goes through any number of distinct keys from the greatest down, and sorts only as many as it needs.

using Key = unsigned long long;

// Keys order by `rank`, and then by the lowest of `count` positions.
struct Keys {
    int bits;
    __device__ explicit Keys(int count) : bits(32 - __clz(count)) {}
    __device__ unsigned mask() const { return (1u << bits) - 1; }
    __device__ Key of_rank(unsigned rank, int position) const { return Key(rank) << bits | (mask() - position); }
    __device__ Key of_score(float score, int position) const {
        unsigned pattern = __float_as_uint(score == 0.f ? 0.f : score);  // the two zeros are a tie
        return of_rank(pattern >> 31 ? ~pattern : pattern | 0x80000000u, position);
    }
    __device__ int position(Key key) const { return mask() - (unsigned(key) & mask()); }
    __device__ float score(Key key) const {
        unsigned rank = key >> bits;
        return __uint_as_float(rank >> 31 ? rank & 0x7fffffffu : ~rank);
    }
};

// The shared memory of `in_order`.
struct Ranking {
    Key keys[2][THREADS];
    int bins[THREADS], warp_sums[WARPS];
    int count, bin, before_bin, through_bin;
};

// Of more than THREADS keys, where to cut so that at most THREADS lie at or above, and at least `wanted` or half that.
// `low` and `high` are the extremes that this thread has seen. Each histogram narrows the range a thousandfold.
template <class Each>
__device__ __forceinline__ Key find_cut(Ranking& shared, const Each& each, Key low, Key high, int wanted) {
    const int thread = threadIdx.x, lane = thread % 32, warp = thread / 32;
    auto least = [](Key a, Key b) { return a < b ? a : b; };
    auto greatest = [](Key a, Key b) { return a > b ? a : b; };
    low = warp_reduce(low, least), high = warp_reduce(high, greatest);
    if (lane == 0) shared.keys[1][warp] = low, shared.keys[1][WARPS + warp] = high;
    __syncthreads();
    low = warp_reduce(shared.keys[1][lane], least), high = warp_reduce(shared.keys[1][WARPS + lane], greatest);

    for (int above = 0;;) {
        const int excess = 64 - __clzll(high - low) - 10, shift = excess > 0 ? excess : 0;
        shared.bins[thread] = 0;
        __syncthreads();
        each([&](Key key) {
            if (low <= key && key <= high) atomicAdd(&shared.bins[(high - key) >> shift], 1);
        });
        __syncthreads();
        const int mine = shared.bins[thread], through = above + running_sum(shared.warp_sums, mine);
        if (through - mine < wanted && wanted <= through)
            shared.bin = thread, shared.before_bin = through - mine, shared.through_bin = through;
        __syncthreads();
        high -= Key(shared.bin) << shift;
        low = high - least(high - low, (Key(1) << shift) - 1);
        above = shared.before_bin;
        if (shared.through_bin <= THREADS) return low;
        if (above >= THREADS / 2) return high + 1;
    }
}

// A bitonic sort of the first `count` of `shared.keys[0]`. Thread i gets the i-th greatest.
__device__ __forceinline__ Key sort_keys(Ranking& shared, int count) {
    const int thread = threadIdx.x, size = 1 << (32 - __clz(count - 1));
    Key key = thread < count ? shared.keys[0][thread] : 0;
    int side = 1;
    for (int span = 2; span <= size; span *= 2) {
        auto meet = [&](Key other, int step) {
            bool takes_greater = !(thread & span) == !(thread & step);
            if ((other > key) == takes_greater) key = other;
        };
        int step = span / 2;
        for (; step >= 32; step /= 2, side ^= 1) {
            shared.keys[side][thread] = key;
            __syncthreads();
            meet(shared.keys[side][thread ^ step], step);
        }
        if (thread / 32 * 32 < size) {
            for (; step; step /= 2) meet(__shfl_xor_sync(ALL_LANES, key, step), step);
        }
    }
    return key;
}

// `each(take)` has the block call `take(key)` once for every key. All threads then call `visit(key, count, done)` for
// each batch of the greatest `limit` keys, until it returns false: thread i < count has the key in place done + i.
template <class Each, class Visit>
__device__ __forceinline__ void in_order(Ranking& shared, const Each& each, int limit, Visit visit) {
    Key below = ~Key(0);
    for (int done = 0; done < limit;) {
        Key cut = 0, low = ~Key(0), high = 0;
        auto gather = [&] {
            __syncthreads();
            if (threadIdx.x == 0) shared.count = 0;
            __syncthreads();
            each([&](Key key) {
                if (key < cut || key >= below) return;
                low = key < low ? key : low, high = key > high ? key : high;
                int place = atomicAdd(&shared.count, 1);
                if (place < THREADS) shared.keys[0][place] = key;
            });
            __syncthreads();
            return shared.count;
        };
        int count = gather();
        if (count == 0) return;
        const bool is_last = count <= THREADS;
        if (!is_last) {
            cut = find_cut(shared, each, low, high, min(limit - done, THREADS));
            count = gather();
        }
        const Key key = sort_keys(shared, count);
        if (!visit(key, min(count, limit - done), done) || is_last) return;
        below = cut, done += count;
    }
}
