// Keeps the elements that a mask picks, in their order. Each block counts those of its share, and in a second launch
// writes them behind those of the blocks before it.

// The shape that two tensors are broadcast to, and their steps along its axes. Leading axes that it lacks have size 1.
struct Broadcast {
    static constexpr int AXES = 9;
    int sizes[AXES], steps[2][AXES], rank, total;

    __device__ int place(int side, int index) const {
        int place = 0;
        for (int axis = AXES - 1; axis >= AXES - rank; index /= sizes[axis--])
            place += index % sizes[axis] * steps[side][axis];
        return place;
    }
};

// All threads call `visit(index, is_picked)` for each round of this block's share.
template <class Mask, class Visit>
__device__ __forceinline__ void each_of_share(const Mask* mask, const Broadcast& shape, Visit visit) {
    const int rounds = (shape.total + THREADS - 1) / THREADS, share = (rounds + gridDim.x - 1) / gridDim.x;
    for (int round = blockIdx.x * share; round < min(rounds, int(blockIdx.x + 1) * share); ++round) {
        const int index = round * THREADS + threadIdx.x;
        visit(index, index < shape.total && float(mask[shape.place(0, index)]) != 0.f);
    }
}

template <class Mask>
__global__ void __launch_bounds__(THREADS) count_picked(const Mask* mask, int* tallies, Broadcast shape) {
    __shared__ int warp_sums[WARPS];
    int mine = 0;
    each_of_share(mask, shape, [&](int, bool is_picked) { mine += is_picked; });
    const int through = running_sum(warp_sums, mine);
    if (threadIdx.x == THREADS - 1) tallies[blockIdx.x] = through;
}

// Calls `write(row, index)` for each element that is picked. There are at most THREADS blocks.
template <class Mask, class Write>
__device__ __forceinline__ void write_picked(const Mask* mask, const int* tallies, int* count, const Broadcast& shape,
                                             Write write) {
    __shared__ int warp_sums[WARPS];
    running_sum(warp_sums, threadIdx.x < blockIdx.x ? tallies[threadIdx.x] : 0);
    int rows = block_total(warp_sums);
    each_of_share(mask, shape, [&](int index, bool is_picked) {
        __syncthreads();
        const int through = running_sum(warp_sums, int(is_picked));
        if (is_picked) write(rows + through - 1, index);
        rows += block_total(warp_sums);
    });
    if (blockIdx.x == gridDim.x - 1 && threadIdx.x == 0) *count = rows;
}

template <class Mask>
__global__ void __launch_bounds__(THREADS)
write_coordinates(const Mask* mask, const int* tallies, int* count, long long* out, Broadcast shape) {
    write_picked(mask, tallies, count, shape, [&](int row, int index) {
        for (int axis = shape.rank - 1; axis >= 0; --axis) {
            const int size = shape.sizes[Broadcast::AXES - shape.rank + axis];
            out[1ll * row * shape.rank + axis] = index % size, index /= size;
        }
    });
}

template <class In, class Out>
__global__ void __launch_bounds__(THREADS)
write_elements(const bool* mask, const int* tallies, int* count, const In* x, Out* out, Broadcast shape) {
    write_picked(mask, tallies, count, shape, [&](int row, int index) { out[row] = to<Out>(x[shape.place(1, index)]); });
}
