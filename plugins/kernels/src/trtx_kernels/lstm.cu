// Every time step of one LSTM layer in one launch. A block takes one sequence in one direction, and a thread one gate
// of one unit, with its row of the recurrent matrix in registers. The four gates of a unit are neighbours in a warp.

template <class Gates, class Weight, class Bias, class FirstH, class FirstC, class Length, class Out, class LastH,
          class LastC, int H>
__global__ void __launch_bounds__((4 * H + 31) / 32 * 32)
lstm(const Gates* gates, const Weight* weight, const Bias* bias, const FirstH* first_h, const FirstC* first_c,
     const Length* lengths, Out* out, LastH* last_h, LastC* last_c, int* status, int steps, int first_state) {
    constexpr int PACKS = (H + 3) / 4;
    __shared__ Pack<float, 4> hidden[2][PACKS];
    const int batch = gridDim.x, directions = gridDim.y, item = blockIdx.x, direction = blockIdx.y;
    const int gate = threadIdx.x % 4, slot = threadIdx.x / 4, unit = slot < H ? slot : H - 1;
    const int column = gate * H + unit, state = (direction * batch + item) * H + unit;
    const bool writes = gate == 0 && slot < H;

    float row[4 * PACKS];
#pragma unroll
    for (int k = 0; k < 4 * PACKS; ++k) row[k] = k < H ? to<float>(weight[(direction * H + k) * 4 * H + column]) : 0.f;
    const float shift = to<float>(bias[direction * 4 * H + column]);
    const long long given = lengths ? (long long)lengths[item] : steps;
    if (given > steps && threadIdx.x == 0) *status = 1;
    const int length = given < 0 ? 0 : given > steps ? steps : int(given);
    float h = first_h ? to<float>(first_h[first_state * batch * H + state]) : 0.f;
    float c = first_c ? to<float>(first_c[first_state * batch * H + state]) : 0.f;
    if (gate == 0 && slot < 4 * PACKS) {
        hidden[0][slot / 4].at[slot % 4] = slot < H ? h : 0.f;
        hidden[1][slot / 4].at[slot % 4] = 0.f;
    }

    auto time_of = [&](int step) { return direction ? steps - 1 - step : step; };
    auto place = [&](int step) { return (time_of(step) * batch + item) * directions + direction; };
    auto projected = [&](int step) { return step < steps ? gates[place(step) * 4 * H + column] : Gates(0.f); };
    Gates next = projected(0), after = projected(1);  // two steps ahead, as a load takes longer than a step
    for (int step = 0; step < steps; ++step) {
        float sums[4] = {to<float>(next) + shift, 0.f, 0.f, 0.f};
        next = after;
        after = projected(step + 2);
        __syncthreads();
#pragma unroll
        for (int pack = 0; pack < PACKS; ++pack) {
            const Pack<float, 4> previous = hidden[step % 2][pack];
#pragma unroll
            for (int i = 0; i < 4; ++i) sums[i] += previous.at[i] * row[4 * pack + i];
        }
        // tanh(x) = 2 sigmoid(2x) - 1, so all four gates run the same code.
        const float stretch = gate == 2 ? 2.f : 1.f, total = (sums[0] + sums[1]) + (sums[2] + sums[3]);
        const float own = __fdividef(stretch, 1.f + __expf(-stretch * total)) - (stretch - 1.f);
        const float keep = __shfl_xor_sync(ALL_LANES, own, 1), candidate = __shfl_xor_sync(ALL_LANES, own, 2);
        const float read = __shfl_xor_sync(ALL_LANES, own, 3);
        if (writes) {
            const bool within = time_of(step) < length;
            if (within) {
                c = keep * c + own * candidate;
                h = read * (__fdividef(2.f, 1.f + __expf(-2.f * c)) - 1.f);
            }
            hidden[1 - step % 2][unit / 4].at[unit % 4] = h;
            if (out) out[place(step) * H + unit] = to<Out>(within ? h : 0.f);
        }
    }
    if (writes && last_h) last_h[state] = to<LastH>(h);
    if (writes && last_c) last_c[state] = to<LastC>(c);
}
