// A thread averages one bin of one box, in one channel. The boxes decide the number of samples, which layers cannot do.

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

// `counts` holds the number of boxes of each image. It may be null if there is one image.
template <class X, class Box, class Count, class Out>
__global__ void roi_align(const X* __restrict__ x, const Box* __restrict__ boxes, const Count* __restrict__ counts,
                          Out* __restrict__ out, int* status, int total, int box_count, int images, int channels,
                          int height, int width, int rows, int columns, int ratio, int aligned, float scale) {
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index == 0 && counts && checked_total(counts, images, box_count) != box_count) *status = 1;
    if (index >= total) return;
    const int plane = index / (rows * columns), box = plane / channels;
    int image = 0;
    for (long long end = 0; image + 1 < images && (end += counts[image]) <= box;) ++image;

    const Box* corners = boxes + 4 * box;
    const float x1 = corners[0], y1 = corners[1], x2 = corners[2], y2 = corners[3];
    const Samples across(x1, x2, scale, aligned, index % columns, columns, ratio, width);
    const Samples down(y1, y2, scale, aligned, index / columns % rows, rows, ratio, height);
    const X* pixels = x + (image * channels + plane % channels) * height * width;

    float sum = 0.f;
    for (int i = 0; i < down.count; ++i) {
        int top, bottom, left, right;
        float lower, further, line = 0.f;
        if (!down.locate(i, top, bottom, lower)) continue;
        const X *above = pixels + top * width, *below = pixels + bottom * width;
        for (int j = 0; j < across.count; ++j) {
            if (!across.locate(j, left, right, further)) continue;
            line += (1.f - lower) * ((1.f - further) * float(above[left]) + further * float(above[right])) +
                    lower * ((1.f - further) * float(below[left]) + further * float(below[right]));
        }
        sum += line;
    }
    out[index] = to<Out>(sum / (float(down.count) * across.count));
}
