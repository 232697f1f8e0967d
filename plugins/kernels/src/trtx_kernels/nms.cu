// Non-maximum suppression in two launches. First a block for each class of each image lists what survives there. Then
// a block for each image picks the best of its lists and writes the rows. With many classes, a launch of scouts goes
// first, since few of a class's candidates can be among its image's rows.

struct alignas(16) Box {
    float x1, y1, x2, y2;
};

struct alignas(8) Detection {
    float score;  // NaN if it is listed but has not survived
    int box;      // among those of the whole batch
};

struct alignas(8) Tally {
    int listed, survived;
};

__device__ __forceinline__ float infinity() { return __uint_as_float(0x7f800000u); }

template <class T> __device__ __forceinline__ Box load_box(const T* boxes, int index) {
    const T* box = boxes + 4ll * index;
    return {to<float>(box[0]), to<float>(box[1]), to<float>(box[2]), to<float>(box[3])};
}

// __fmul_rn keeps products out of fused multiply-adds, so that overlaps are rounded as Paddle rounds them.
__device__ __forceinline__ float area(Box box, float border) {
    return box.x2 < box.x1 || box.y2 < box.y1 ? 0.f : __fmul_rn(box.x2 - box.x1 + border, box.y2 - box.y1 + border);
}

__device__ __forceinline__ float overlap(Box a, Box b, float border) {
    if (b.x1 > a.x2 || b.x2 < a.x1 || b.y1 > a.y2 || b.y2 < a.y1) return 0.f;
    float width = fminf(a.x2, b.x2) - fmaxf(a.x1, b.x1), height = fminf(a.y2, b.y2) - fmaxf(a.y1, b.y1);
    float both = __fmul_rn(width + border, height + border);
    return both / (area(a, border) + area(b, border) - both);
}

// The scores above a threshold of this block's class and image, as keys.
template <class T> struct Candidates {
    const T* scores;
    int count, stride, first_box;
    float threshold;
    Keys keys;

    // Scores are [images, classes, boxes], or with `rois_num` [boxes, classes].
    template <class Count>
    __device__ Candidates(const T* all, const Count* rois_num, int classes, int boxes, int background, float threshold)
        : count(boxes), stride(1), threshold(threshold), keys(boxes) {
        const int image = blockIdx.x / classes, label = blockIdx.x % classes;
        if (rois_num) {
            int start = count = 0;
            for (int i = 0; i <= image; ++i) {  // whatever the counts say, stay within the tensor
                start += count;
                count = rois_num[i] < 0 ? 0 : rois_num[i] > boxes - start ? boxes - start : int(rois_num[i]);
            }
            stride = classes, first_box = start * classes + label, scores = all + first_box;
        } else {
            first_box = image * boxes, scores = all + blockIdx.x * boxes;
        }
        if (label == background) count = 0;
    }

    template <class Take> __device__ __forceinline__ void operator()(Take take) const {
        each_score([&](float score, int i) { take(keys.of_score(score, i)); });
    }

    template <class Take> __device__ __forceinline__ void each_score(Take take) const {
        constexpr int LOADS = 8;
        for (int first = threadIdx.x; first < count; first += LOADS * THREADS) {
            T loaded[LOADS];
#pragma unroll
            for (int load = 0; load < LOADS; ++load)
                loaded[load] = scores[min(first + load * THREADS, count - 1) * stride];
#pragma unroll
            for (int load = 0; load < LOADS; ++load) {
                const int i = first + load * THREADS;
                const float score = to<float>(loaded[load]);
                if (i < count && score > threshold) take(score, i);
            }
        }
    }

    __device__ Detection detection(Key key) const { return {keys.score(key), first_box + keys.position(key) * stride}; }
};

// A score that at least `wanted` of those from `each` exceed, or negative infinity. It is close for probabilities: a
// histogram has 128 bins for each halving below 1.
template <class Each> __device__ __forceinline__ float score_floor(Ranking& shared, int wanted, Each each) {
    constexpr int ONE = 0x3f800000, SHIFT = 16;
    const int thread = threadIdx.x;
    shared.bins[thread] = 0;
    if (thread == 0) shared.bin = THREADS;
    __syncthreads();
    each([&](float score) {
        const int bin = score > 0.f ? (ONE - int(__float_as_uint(score))) >> SHIFT : THREADS;
        if (bin < THREADS) atomicAdd(&shared.bins[max(bin, 0)], 1);
    });
    __syncthreads();
    const int mine = shared.bins[thread], through = running_sum(shared.warp_sums, mine);
    if (through - mine < wanted && wanted <= through) shared.bin = thread;
    __syncthreads();
    return shared.bin < THREADS ? __uint_as_float(ONE - ((shared.bin + 1) << SHIFT)) : -infinity();
}

// A scout suppresses among the best `top_k` candidates of its class at most, and notes a frontier that no other
// exceeds. All that it keeps survives. So a score that `keep` of an image's scouted survivors exceed is a threshold for
// every class, and only a class whose frontier lies above it has work left.
enum Stage { ALONE, SCOUTING, AFTER_SCOUTS };

// Whether the scout's list has all of this class that is above the threshold. If so, that part is copied.
__device__ __forceinline__ bool adopt(const Detection* scouted, int places, float frontier, float threshold,
                                      Detection* list, Tally* tally) {
    const int thread = threadIdx.x;
    if (frontier > threshold) return false;
    if (thread < places && scouted[thread].score > threshold) {
        list[thread] = scouted[thread];
        if (thread + 1 == places || !(scouted[thread + 1].score > threshold)) *tally = {thread + 1, thread + 1};
    } else if (thread == 0) {
        *tally = {0, 0};
    }
    return true;
}

// Keeps each candidate that overlaps no kept one too much, until the list is full. Candidates come 32 at a time: a warp
// for each measures its overlaps, and then one warp decides. A scout's list has `places`, and -inf where they are free.
template <class B, class S, class Count>
__global__ void __launch_bounds__(THREADS)
suppress_greedily(const B* __restrict__ boxes, const S* __restrict__ scores, const Count* __restrict__ rois_num,
                  int* status, Detection* lists, Tally* tallies, int classes, int box_count, int capacity, int top_k,
                  int background, float score_threshold, float border, float allowed, float eta, int stage,
                  const Detection* __restrict__ scouted, float* frontiers, int places, int keep) {
    constexpr int CACHED = 256, FEW_KEPT = 12;
    __shared__ Ranking ranking;
    __shared__ Box waiting[THREADS], kept_boxes[CACHED];
    __shared__ float with_kept[32], with_better[32][33], next_allowed;
    __shared__ unsigned rivals[32];
    __shared__ int next_kept, next_count;

    const int thread = threadIdx.x, lane = thread % 32, warp = thread / 32;
    if (rois_num && blockIdx.x == 0 && thread == 0 && checked_total(rois_num, gridDim.x / classes, box_count) < 0)
        *status = 1;
    Candidates<S> candidates(scores, rois_num, classes, box_count, background, score_threshold);
    Detection* list = lists + 1ll * blockIdx.x * capacity;
    auto clash = [&](Box a, Box b) {
        float iou = overlap(a, b, border);
        return iou == iou ? iou : infinity();  // boxes of no area suppress each other
    };

    if (stage == SCOUTING) {
        float best = -infinity();
        candidates.each_score([&](float score, int) { best = fmaxf(best, score); });
        // Threads have further good scores, so it asks for fewer than it can take.
        const float floor = score_floor(ranking, top_k - top_k / 4, [&](auto take) { take(best); });
        if (floor > candidates.threshold) candidates.threshold = floor;
        if (thread == 0) frontiers[blockIdx.x] = candidates.threshold;
    } else if (stage == AFTER_SCOUTS) {
        const Detection* of_image = scouted + 1ll * (blockIdx.x - blockIdx.x % classes) * places;
        const float frontier = frontiers[blockIdx.x];
        const float floor = score_floor(ranking, keep, [&](auto take) {
            constexpr int LOADS = 8;
            for (int first = thread; first < classes * places; first += LOADS * THREADS) {
                float loaded[LOADS];
#pragma unroll
                for (int load = 0, i = first; load < LOADS; ++load, i += THREADS)
                    loaded[load] = i < classes * places ? of_image[i].score : 0.f;
#pragma unroll
                for (int load = 0; load < LOADS; ++load) take(loaded[load]);
            }
        });
        if (floor > candidates.threshold) candidates.threshold = floor;
        const Detection* own = scouted + 1ll * blockIdx.x * places;
        if (adopt(own, places, frontier, candidates.threshold, list, tallies + blockIdx.x)) return;
    }

    int kept = 0;
    in_order(ranking, candidates, top_k, [&](Key key, int count, int done) {
        if (thread < count) waiting[thread] = load_box(boxes, candidates.detection(key).box);
        if (stage == SCOUTING && thread < count && done + thread == top_k - 1)
            frontiers[blockIdx.x] = candidates.keys.score(key);
        __syncthreads();
        for (int first = 0, swept = 0; first < count && kept < capacity;) {
            if (first + warp < count) {
                const Box box = waiting[first + warp];
                float worst = -infinity();
                for (int i = lane; i < kept; i += 32)
                    worst = fmaxf(worst, clash(box, i < CACHED ? kept_boxes[i] : load_box(boxes, list[i].box)));
                const float with_lane = lane < warp ? clash(box, waiting[first + lane]) : -infinity();
                with_better[lane][warp] = with_lane;
                const unsigned too_close = __ballot_sync(ALL_LANES, with_lane > allowed);
                worst = warp_reduce(worst, [](float a, float b) { return fmaxf(a, b); });
                if (lane == 0) with_kept[warp] = worst, rivals[warp] = too_close;
            }
            __syncthreads();
            if (warp == first / 32) {
                bool undecided = thread < count;
                float worst = with_kept[lane];
                int place = -1, now_kept = kept;
                if (eta < 1.f && allowed > 0.5f) {  // each that is kept changes what is allowed, so they go in turn
                    for (; now_kept < capacity; ++now_kept) {
                        const int next = __ffs(__ballot_sync(ALL_LANES, undecided && worst <= allowed)) - 1;
                        if (next < 0) break;
                        if (lane == next) place = now_kept;
                        undecided &= lane > next;
                        worst = fmaxf(worst, with_better[next][lane]);
                        if (allowed > 0.5f) allowed *= eta;
                    }
                } else {  // each vote settles one more link of every chain of rivals
                    const unsigned mine = rivals[lane];
                    unsigned winners = 0, before;
                    do {
                        before = winners;
                        winners = __ballot_sync(ALL_LANES, undecided && worst <= allowed && !(mine & before));
                    } while (winners != before);
                    if (winners >> lane & 1) place = kept + __popc(winners & ((1u << lane) - 1));
                    now_kept = min(kept + __popc(winners), capacity);
                }
                if (place >= 0 && place < capacity) list[place] = candidates.detection(key);
                if (place >= 0 && place < CACHED) kept_boxes[place] = waiting[thread];
                if (lane == 0) next_kept = now_kept, next_allowed = allowed;
            }
            __syncthreads();
            const bool are_crowded = next_kept - kept <= FEW_KEPT;
            kept = next_kept, allowed = next_allowed, first += 32;

            // In a crowd, a few kept boxes suppress most of those that wait. Each thread tries one; the rest close up.
            const int until = min(min(kept, CACHED), swept + 32);
            if (are_crowded && swept < until && count - first > 64 && kept < capacity) {
                bool stays = first <= thread && thread < count;
                const Box box = waiting[stays ? thread : 0];
                for (int i = swept; stays && i < until; ++i) stays = clash(box, kept_boxes[i]) <= allowed;
                const int through = running_sum(ranking.warp_sums, int(stays));
                if (stays) waiting[through - 1] = box, ranking.keys[0][through - 1] = key;
                if (thread == THREADS - 1) next_count = through;
                __syncthreads();
                key = ranking.keys[0][thread], count = next_count, first = 0, swept = until;
            }
        }
        return kept < capacity;
    });
    if (thread == 0) tallies[blockIdx.x] = {kept, kept};
    if (stage == SCOUTING && kept <= thread && thread < capacity) list[thread] = {-infinity(), 0};
}

// Matrix NMS: lowers each candidate's score by its overlaps with better ones. A warp takes a candidate at a time.
template <class B, class S>
__global__ void __launch_bounds__(THREADS)
suppress_by_decay(const B* __restrict__ boxes, const S* __restrict__ scores, float* worst_overlaps, Detection* lists,
                  Tally* tallies, int classes, int box_count, int capacity, int top_k, int background,
                  float score_threshold, float border, float post_threshold, int gaussian, float sigma) {
    __shared__ Ranking ranking;
    __shared__ Box best_boxes[THREADS];
    __shared__ int survived;

    const int thread = threadIdx.x, lane = thread % 32, warp = thread / 32;
    const Candidates<S> candidates(scores, (const int*)nullptr, classes, box_count, background, score_threshold);
    Detection* list = lists + 1ll * blockIdx.x * capacity;
    float* worst = worst_overlaps + 1ll * blockIdx.x * capacity;
    auto box_of = [&](int i) { return i < THREADS ? best_boxes[i] : load_box(boxes, list[i].box); };

    int listed = 0;
    in_order(ranking, candidates, top_k, [&](Key key, int count, int done) {
        if (thread < count) {
            const Detection mine = list[done + thread] = candidates.detection(key);
            if (done + thread < THREADS) best_boxes[done + thread] = load_box(boxes, mine.box);
        }
        listed = done + count;
        return true;
    });
    if (thread == 0) survived = 0;
    __syncthreads();

    for (int i = warp; i < listed; i += WARPS) {
        const Box box = box_of(i);
        float most = 0.f;
        for (int j = lane; j < i; j += 32) most = fmaxf(most, overlap(box, box_of(j), border));
        most = warp_reduce(most, [](float a, float b) { return fmaxf(a, b); });
        if (lane == 0) worst[i] = most;
    }
    __syncthreads();

    for (int i = warp; i < listed; i += WARPS) {
        const Box box = box_of(i);
        float decay = 1.f;
        for (int j = lane; j < i; j += 32) {
            const float iou = overlap(box, box_of(j), border), most = worst[j];
            decay = fminf(decay, gaussian ? expf((__fmul_rn(most, most) - __fmul_rn(iou, iou)) * sigma)
                                          : (1.f - iou) / (1.f - most));
        }
        decay = warp_reduce(decay, [](float a, float b) { return fminf(a, b); });
        if (lane == 0) {
            const float score = list[i].score * decay;
            list[i].score = score > post_threshold ? score : __uint_as_float(0x7fc00000u);
            if (score > post_threshold) atomicAdd(&survived, 1);
        }
    }
    __syncthreads();
    if (thread == 0) tallies[blockIdx.x] = {listed, survived};
}

enum Order { BY_SCORE, BY_CLASS_AND_SCORE, BY_CLASS_AND_BOX, AS_LISTED };

// Writes an image's best `keep` detections after those of earlier images. `index` and `rows_of_image` may be null.
template <class B, class Out>
__global__ void __launch_bounds__(THREADS)
write_rows(const B* __restrict__ boxes, const Detection* __restrict__ lists, const Tally* __restrict__ tallies,
           int* all_chosen, Out* __restrict__ out, int* __restrict__ index, int* __restrict__ rows_of_image,
           int* __restrict__ total, int images, int classes, int box_count, int capacity, int keep, int order) {
    __shared__ Ranking ranking;
    __shared__ int first_row, rows;

    const int thread = threadIdx.x, lane = thread % 32, warp = thread / 32, image = blockIdx.x;
    if (thread == 0) first_row = rows = 0;
    __syncthreads();
    for (int other = warp; other <= image && other < images; other += WARPS) {
        int survived = 0;
#pragma unroll 4
        for (int label = lane; label < classes; label += 32) survived += tallies[other * classes + label].survived;
        survived = warp_reduce(survived, [](int a, int b) { return a + b; });
        if (lane == 0) atomicAdd(other < image ? &first_row : &rows, min(survived, keep));
    }
    __syncthreads();
    if (thread == 0 && image < images && rows_of_image) rows_of_image[image] = rows;
    if (thread == 0 && image + 1 >= images) *total = first_row + rows;

    // A slot is a place in the image's lists, which lie class after class.
    const Detection* slots = lists + 1ll * image * classes * capacity;
    int* chosen = all_chosen + 1ll * image * keep;
    const Keys keys(classes * capacity);
    auto write = [&](int row, int slot) {
        const Detection detection = slots[slot];
        const Box box = load_box(boxes, detection.box);
        const float values[] = {float(slot / capacity), detection.score, box.x1, box.y1, box.x2, box.y2};
#pragma unroll
        for (int i = 0; i < 6; ++i) out[6ll * (first_row + row) + i] = to<Out>(values[i]);
        if (index) index[first_row + row] = detection.box;
    };

    if (order == AS_LISTED) {
        for (int row = thread; row < rows; row += THREADS) write(row, row);
        return;
    }

    auto survivors = [&](auto take) {
        constexpr int LOADS = 4;
        for (int label = warp; label < classes; label += WARPS) {
            const int end = label * capacity + tallies[image * classes + label].listed;
            for (int first = label * capacity + lane; first < end; first += 32 * LOADS) {
                float loaded[LOADS];
#pragma unroll
                for (int load = 0; load < LOADS; ++load) loaded[load] = slots[min(first + 32 * load, end - 1)].score;
#pragma unroll
                for (int load = 0; load < LOADS; ++load) {
                    const int slot = first + 32 * load;
                    if (slot < end && loaded[load] == loaded[load]) take(keys.of_score(loaded[load], slot));
                }
            }
        }
    };
    in_order(ranking, survivors, rows, [&](Key key, int count, int done) {
        if (thread < count && order == BY_SCORE) write(done + thread, keys.position(key));
        if (thread < count && order != BY_SCORE) chosen[done + thread] = keys.position(key);
        return true;
    });
    if (order == BY_SCORE) return;

    auto by_class = [&](auto take) {
        for (int i = thread; i < rows; i += THREADS) {
            const int slot = chosen[i];
            int place = slot;
            if (order == BY_CLASS_AND_BOX) place = slot / capacity * box_count + slots[slot].box / classes;
            take(keys.of_rank(~unsigned(place), slot));
        }
    };
    in_order(ranking, by_class, rows, [&](Key key, int count, int done) {
        if (thread < count) write(done + thread, keys.position(key));
        return true;
    });
}
