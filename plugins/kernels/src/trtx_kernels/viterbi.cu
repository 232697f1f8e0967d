// A block decodes one sequence. At each step, a thread finds the best way into one tag. Of equal ways, the first wins.

// `origins` has a place for each element of `emissions`. The rows of `paths` are as long as the longest sequence.
template <class Emission, class Transition, class Length, class Score>
__global__ void viterbi(const Emission* __restrict__ emissions, const Transition* __restrict__ transitions,
                        const Length* __restrict__ lengths, Score* __restrict__ scores, long long* __restrict__ paths,
                        int* origins, int* count, int* status, int steps, int tags, int scores_ends) {
    extern __shared__ Pack<unsigned char, 16> dynamic_shared[];
    float *best = reinterpret_cast<float*>(dynamic_shared), *next = best + tags;
    auto length_of = [&](int row) { return lengths[row] < 0 || lengths[row] > steps ? -1 : int(lengths[row]); };
    const int length = max(length_of(blockIdx.x), 0);
    if (length_of(blockIdx.x) < 0) *status = 1;
    int longest = 0;
    for (int row = threadIdx.x % 32; row < gridDim.x; row += 32) longest = max(longest, length_of(row));
    longest = warp_reduce(longest, [](int a, int b) { return max(a, b); });

    emissions += blockIdx.x * steps * tags, origins += blockIdx.x * steps * tags;
    for (int tag = threadIdx.x; tag < tags; tag += blockDim.x)
        best[tag] = float(emissions[tag]) + (scores_ends ? float(transitions[(tags - 1) * tags + tag]) : 0.f);
    __syncthreads();
    for (int step = 1; step < length; ++step) {
        for (int tag = threadIdx.x; tag < tags; tag += blockDim.x) {
            const float emission = emissions[step * tags + tag];
            float top = best[0] + float(transitions[tag]);
            int origin = 0;
#pragma unroll 8
            for (int from = 1; from < tags; ++from) {
                const float score = best[from] + float(transitions[from * tags + tag]);
                if (score > top) top = score, origin = from;
            }
            next[tag] = top + emission;
            origins[step * tags + tag] = origin;
        }
        __syncthreads();
        float* used = best;
        best = next, next = used;
    }
    if (threadIdx.x) return;

    int last = 0;
    for (int tag = 0; tag < tags; ++tag) {
        if (scores_ends && length) best[tag] += float(transitions[(tags - 2) * tags + tag]);
        if (best[tag] > best[last]) last = tag;
    }
    if (scores) scores[blockIdx.x] = to<Score>(best[last]);
    if (blockIdx.x == 0) *count = longest;
    for (int step = longest - 1; paths && step >= 0; --step) {
        paths[blockIdx.x * longest + step] = step < length ? last : 0;
        if (0 < step && step < length) last = origins[step * tags + last];
    }
}
