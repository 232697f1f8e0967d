// A thread averages one bin of one box, in a few channels. The boxes decide the number of samples, which layers cannot
// do. On a pyramid they also decide the level.

// One bin's samples along an axis. Products are rounded before they are added, as Paddle's are.
struct Samples {
    float start, step;
    int bin, count, size;

    __device__ Samples(float low, float high, float scale, bool aligned, int bin, int bins, int ratio, int size)
        : bin(bin), size(size) {
        const float offset = aligned ? 0.5f : 0.f;
        start = __fmul_rn(low, scale) - offset;
        const float length = __fmul_rn(high, scale) - offset - start;
        step = (aligned ? length : fmaxf(length, 1.f)) / bins;
        count = ratio > 0 ? ratio : int(fminf(fmaxf(ceilf(step), 0.f), MAX_SAMPLES));
    }

    // The two pixels around a sample, and the second one's share. False if it lies over a pixel beyond the edge.
    __device__ bool locate(int sample, int& first, int& second, float& share) const {
        float place = start + __fmul_rn(step, bin + (sample + 0.5f) / count);
        if (!(place >= -1.f && place <= size)) return false;
        place = fminf(fmaxf(place, 0.f), size - 1.f);
        first = int(place);
        second = first + (first + 1 < size);
        share = place - first;
        return true;
    }

    // Far more than any image needs. It keeps a box of absurd size from hanging the GPU.
    static constexpr float MAX_SAMPLES = 16384.f;
};

constexpr int MOST_LEVELS = 8, CHANNELS_AT_ONCE = 8;

struct Levels {
    int lowest, count, refer_level;
    float refer_scale, offset;

    // From 0. The logarithm is rounded correctly, since its last bit can decide.
    template <class Box> __device__ int of(const Box* box) const {
        const float width = float(box[2]) - float(box[0]), height = float(box[3]) - float(box[1]);
        const float area = width < 0.f || height < 0.f ? 0.f : (width + offset) * (height + offset);
        const float octaves = log2(double(sqrtf(area) / refer_scale + 1e-6f));
        return int(fminf(fmaxf(floorf(octaves + refer_level) - lowest, 0.f), count - 1));
    }
};

struct Pooling {
    int boxes, images, channels, rows, columns, ratio, aligned;
    int heights[MOST_LEVELS], widths[MOST_LEVELS];
    float scales[MOST_LEVELS];
};

template <class Count> __device__ __forceinline__ int image_of(int box, const Count* counts, int images) {
    int image = 0;
    for (long long end = 0; image + 1 < images && (end += counts[image]) <= box;) ++image;
    return image;
}

// Adds up a bin's samples in as many `planes`, of which `pixels` is the first.
template <class X>
__device__ __forceinline__ void add_samples(const X* __restrict__ pixels, int planes, const Samples& down,
                                            const Samples& across, float (&sums)[CHANNELS_AT_ONCE]) {
    const int width = across.size, plane = down.size * width;
    for (int i = 0; i < down.count; ++i) {
        int top, bottom, left, right;
        float lower, further, lines[CHANNELS_AT_ONCE] = {};
        if (!down.locate(i, top, bottom, lower)) continue;
        for (int j = 0; j < across.count; ++j) {
            if (!across.locate(j, left, right, further)) continue;
#pragma unroll
            for (int k = 0; k < CHANNELS_AT_ONCE; ++k) {
                const X *above = pixels + min(k, planes - 1) * plane + top * width, *below = above + (bottom - top) * width;
                lines[k] += (1.f - lower) * ((1.f - further) * float(above[left]) + further * float(above[right])) +
                            lower * ((1.f - further) * float(below[left]) + further * float(below[right]));
            }
        }
#pragma unroll
        for (int k = 0; k < CHANNELS_AT_ONCE; ++k) sums[k] += lines[k];
    }
}

// `counts` holds the number of boxes of each image. It may be null if there is one image.
template <class Box, class Count, class Out, class... X>
__global__ void roi_align(const Box* __restrict__ boxes, const Count* __restrict__ counts, Out* __restrict__ out,
                          int* status, Pooling pooling, Levels levels, const X*... maps) {
    const int index = blockIdx.x * blockDim.x + threadIdx.x, bins = pooling.rows * pooling.columns;
    if (index == 0 && counts && checked_total(counts, pooling.images, pooling.boxes) != pooling.boxes) *status = 1;
    const int groups = (pooling.channels + CHANNELS_AT_ONCE - 1) / CHANNELS_AT_ONCE;
    if (index >= pooling.boxes * groups * bins) return;
    const int bin = index % bins, channel = index / bins % groups * CHANNELS_AT_ONCE, box = index / bins / groups;
    const int planes = min(pooling.channels - channel, CHANNELS_AT_ONCE);

    const Box* corners = boxes + 4 * box;
    const int level = sizeof...(X) > 1 ? levels.of(corners) : 0;
    const float x1 = corners[0], y1 = corners[1], x2 = corners[2], y2 = corners[3], scale = pooling.scales[level];
    const int height = pooling.heights[level], width = pooling.widths[level], columns = pooling.columns;
    const Samples across(x1, x2, scale, pooling.aligned, bin % columns, columns, pooling.ratio, width);
    const Samples down(y1, y2, scale, pooling.aligned, bin / columns, pooling.rows, pooling.ratio, height);
    const int first = (image_of(box, counts, pooling.images) * pooling.channels + channel) * height * width;

    float sums[CHANNELS_AT_ONCE] = {};
    int at = 0;
    ((at++ == level ? add_samples(maps + first, planes, down, across, sums) : void()), ...);
#pragma unroll
    for (int k = 0; k < CHANNELS_AT_ONCE; ++k)
        if (k < planes) out[(box * pooling.channels + channel + k) * bins + bin] = to<Out>(sums[k] / (float(down.count) * across.count));
}

// One block lists the boxes of one `level`. It also writes their places among all, and its count for each image.
// `counts` and each output may be null.
template <class Box, class Count, class Out>
__global__ void __launch_bounds__(THREADS)
list_level(const Box* boxes, const Count* counts, Out* out, int* places, int* of_image, int* totals, int* status,
           Levels levels, int level, int size, int images) {
    __shared__ int warp_sums[WARPS];
    const int thread = threadIdx.x;
    if (thread == 0 && counts && checked_total(counts, images, size) != size) *status = 1;
    for (int image = thread; of_image && image < images; image += THREADS) of_image[image] = 0;
    int lower = 0, rows = 0;
    for (int box = thread; box < size; box += THREADS) lower += levels.of(boxes + 4 * box) < level;
    running_sum(warp_sums, lower);
    lower = block_total(warp_sums);
    for (int box = thread; box - thread < size; box += THREADS) {
        __syncthreads();
        const bool is_mine = box < size && levels.of(boxes + 4 * box) == level;
        const int row = rows + running_sum(warp_sums, int(is_mine)) - 1;
        for (int i = 0; is_mine && out && i < 4; ++i) out[4 * row + i] = to<Out>(boxes[4 * box + i]);
        if (is_mine && places) places[box] = lower + row;
        if (is_mine && of_image && images) atomicAdd(of_image + image_of(box, counts, images), 1);
        rows += block_total(warp_sums);
    }
    if (thread == 0) totals[level] = rows;
}
