// Proposals in three launches, each with a block for each image of each level. The first lists the best anchors' boxes
// in order, the second is the suppression of nms.cu, and the third writes what survives.

constexpr int MOST_LEVELS = 8;

struct Level {
    int images, kinds, cells, columns;  // `columns` are those of the image's sizes
};

struct Proposing {
    Level levels[MOST_LEVELS];
    int top_k, is_scaled;
    float offset, min_size;
};

template <class T> struct LevelInputs {
    const T *scores, *deltas, *image, *anchors, *variances;
};

// One axis of an anchor, moved and clipped. False if it is too small, or lies outside the image.
__device__ __forceinline__ bool propose(float& low, float& high, float shift, float growth, float limit, float scale,
                                        const Proposing& rules) {
    constexpr float MOST_GROWTH = 4.135166556742356f;  // the logarithm of 1000 / 16
    const float size = high - low + rules.offset, centre = __fmul_rn(shift, size) + (low + size / 2);
    const float half = __fmul_rn(expf(fminf(growth, MOST_GROWTH)), size) / 2;
    low = fmaxf(fminf(centre - half, limit - rules.offset), 0.f);
    high = fmaxf(fminf(centre + half - rules.offset, limit - rules.offset), 0.f);
    const bool is_inside = !rules.offset || low + (high - low + rules.offset) / 2 <= limit;
    return (high - low) / scale + rules.offset >= rules.min_size && is_inside && centre + growth == centre + growth;
}

// `ranks` fall from box to box, and are 0 for one that is left out. `inputs` are five for each level.
template <class T, class... Ts>
__global__ void __launch_bounds__(THREADS)
list_proposals(Box* boxes, float* scores, float* ranks, Proposing rules, const Ts*... inputs) {
    __shared__ Ranking ranking;
    __shared__ float floors[WARPS];
    const T* const all[] = {inputs...};
    int at = 0, image = blockIdx.x;
    while (image >= rules.levels[at].images) image -= rules.levels[at++].images;
    const Level level = rules.levels[at];
    const LevelInputs<T> in{all[5 * at], all[5 * at + 1], all[5 * at + 2], all[5 * at + 3], all[5 * at + 4]};
    const int thread = threadIdx.x, count = level.kinds * level.cells, first = blockIdx.x * rules.top_k;
    for (int i = thread; i < rules.top_k; i += THREADS) ranks[first + i] = 0.f;

    auto each_score = [&](auto take) {
        constexpr int LOADS = 8;
        for (int start = thread; start < count; start += LOADS * THREADS) {
            T loaded[LOADS];
#pragma unroll
            for (int load = 0; load < LOADS; ++load)
                loaded[load] = in.scores[image * count + min(start + load * THREADS, count - 1)];
#pragma unroll
            for (int load = 0; load < LOADS; ++load)
                if (start + load * THREADS < count) take(fmaxf(loaded[load], -infinity()), start + load * THREADS);
        }
    };
    // Every thread has a score that is no lower than the least of their best. So if a score for each thread is enough,
    // the many below that need not be ranked.
    float floor = -infinity();
    if (rules.top_k <= THREADS) each_score([&](float score, int) { floor = fmaxf(floor, score); });
    auto least = [](float a, float b) { return fminf(a, b); };
    floor = warp_reduce(floor, least);
    if (thread % 32 == 0) floors[thread / 32] = floor;
    __syncthreads();
    floor = warp_reduce(floors[thread % 32], least);

    const Keys keys(count);
    auto each = [&](auto take) {
        each_score([&](float score, int i) {
            if (score >= floor) take(keys.of_score(score, i));
        });
    };
    in_order(ranking, each, rules.top_k, [&](Key key, int found, int done) {
        if (thread >= found) return true;
        const int index = keys.position(key), kind = index / level.cells, cell = index % level.cells;
        const T *delta = in.deltas + 4ll * image * count + 4 * kind * level.cells + cell;
        const T* sizes = in.image + image * level.columns;
        const Box steps = load_box(in.variances, cell * level.kinds + kind);
        Box box = load_box(in.anchors, cell * level.kinds + kind);
        const float scale = rules.is_scaled ? float(sizes[2]) : 1.f;
        auto step = [&](float variance, int i) { return __fmul_rn(variance, delta[i * level.cells]); };
        const bool across = propose(box.x1, box.x2, step(steps.x1, 0), step(steps.x2, 2), sizes[1], scale, rules);
        const bool down = propose(box.y1, box.y2, step(steps.y1, 1), step(steps.y2, 3), sizes[0], scale, rules);
        const int place = first + done + thread;
        boxes[place] = box, scores[place] = in.scores[image * count + index];
        if (across && down) ranks[place] = __uint_as_float(0x70000000u - done - thread);
        return true;
    });
}

// An image with no proposal gets a row of zeros. Each output may be null.
template <class Out>
__global__ void write_proposals(const Box* boxes, const float* scores, const Detection* lists, const Tally* tallies,
                                Out* rois, Out* chances, int* rows_of_image, int* total, int capacity) {
    int first_row = 0;
    for (int other = 0; other < blockIdx.x; ++other) first_row += max(tallies[other].survived, 1);
    const int kept = tallies[blockIdx.x].survived, rows = max(kept, 1);
    if (threadIdx.x == 0 && rows_of_image) rows_of_image[blockIdx.x] = rows;
    if (threadIdx.x == 0 && blockIdx.x == gridDim.x - 1) *total = first_row + rows;
    for (int row = threadIdx.x; row < rows; row += blockDim.x) {
        const int listed = kept ? lists[blockIdx.x * capacity + row].box : 0;
        const Box box = kept ? boxes[listed] : Box{};
        const float corners[] = {box.x1, box.y1, box.x2, box.y2};
        for (int i = 0; rois && i < 4; ++i) rois[4ll * (first_row + row) + i] = to<Out>(corners[i]);
        if (chances) chances[first_row + row] = to<Out>(kept ? scores[listed] : 0.f);
    }
}

// The op `nms`, whose boxes come best first. Each thread of one block holds a box. It meets those that were kept of
// earlier batches, and then each that is kept of its own.
template <class T>
__global__ void __launch_bounds__(THREADS)
suppress_in_order(const T* boxes, long long* kept, int* count, int size, float allowed) {
    __shared__ Box batch[THREADS];
    __shared__ unsigned waiting[2][WARPS];
    const int thread = threadIdx.x, lane = thread % 32;
    auto clash = [&](Box a, Box b) {
        const float width = fminf(a.x2, b.x2) - fmaxf(a.x1, b.x1), height = fminf(a.y2, b.y2) - fmaxf(a.y1, b.y1);
        const float both = __fmul_rn(fmaxf(width, 0.f), fmaxf(height, 0.f));
        return both / (__fmul_rn(a.x2 - a.x1, a.y2 - a.y1) + __fmul_rn(b.x2 - b.x1, b.y2 - b.y1) - both) > allowed;
    };
    int rows = 0;
    for (int first = 0; first < size; first += THREADS) {
        bool waits = first + thread < size;
        const Box mine = load_box(boxes, waits ? first + thread : 0);
        for (int earlier = 0; earlier < rows; earlier += THREADS) {
            __syncthreads();
            if (earlier + thread < rows) batch[thread] = load_box(boxes, kept[earlier + thread]);
            __syncthreads();
            for (int i = 0; waits && i < min(rows - earlier, THREADS); ++i) waits = !clash(batch[i], mine);
        }
        __syncthreads();
        batch[thread] = mine;
        for (int side = 0;; side ^= 1, ++rows) {
            const unsigned of_warp = __ballot_sync(ALL_LANES, waits);
            if (lane == 0) waiting[side][thread / 32] = of_warp;
            __syncthreads();
            const int warp = __ffs(__ballot_sync(ALL_LANES, waiting[side][lane] != 0)) - 1;
            if (warp < 0) break;
            const int best = 32 * warp + __ffs(waiting[side][warp]) - 1;
            if (thread == best) kept[rows] = first + best;
            waits = waits && thread != best && !clash(batch[best], mine);
        }
    }
    if (thread == 0) *count = rows;
}
