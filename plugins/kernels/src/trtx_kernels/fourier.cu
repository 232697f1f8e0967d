// Stockham's fast Fourier transform for any length, with a launch for each of its factors and a thread for each result.
// Along the axis at hand, a tensor is [any, length, inner].

using Complex = Pack<float, 2>;

// Takes `given` elements to `length`. With `mirrored`, they are half of a spectrum whose signal is real: each bin counts
// for its mirror image too, and the other half stays zero. `imag` may be null.
template <class Real, class Imag>
__global__ void load_signal(const Real* __restrict__ real, const Imag* __restrict__ imag, Complex* __restrict__ out,
                            int total, int length, int inner, int given, int mirrored) {
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= total) return;
    const int place = index / inner % length;
    Complex value = {0.f, 0.f};
    if (!mirrored || 2 * place <= length) {
        const int from = (index / inner / length * given + place) * inner + index % inner;
        const float copies = mirrored && 2 * place % length ? 2.f : 1.f;
        value = {copies * float(real[from]), imag ? copies * float(imag[from]) : 0.f};
    }
    out[index] = value;
}

// Joins each `radix` transforms of `done` elements into one. `sign` is that of the exponent.
__global__ void combine(const Complex* __restrict__ x, Complex* __restrict__ out, int total, int length, int inner,
                        int done, int radix, float sign) {
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= total) return;
    const int place = index / inner % length, joined = done * radix, bin = place % joined;
    const Complex* terms = x + index + (place / joined * done + place % done - place) * inner;
    const int stride = length / radix * inner;
    float real = 0.f, imag = 0.f;
    for (int term = 0, phase = 0; term < radix; ++term) {
        float sine, cosine;
        sincospif(sign * (2.f * phase / joined), &sine, &cosine);
        const Complex value = terms[term * stride];
        real += value.at[0] * cosine - value.at[1] * sine;
        imag += value.at[0] * sine + value.at[1] * cosine;
        phase += bin - (phase + bin >= joined) * joined;
    }
    out[index] = {real, imag};
}

// Keeps the first `kept` of `length` elements. Either part may be null.
template <class Real, class Imag>
__global__ void store_signal(const Complex* __restrict__ x, Real* __restrict__ real, Imag* __restrict__ imag, int total,
                             int length, int inner, int kept, float scale) {
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= total) return;
    const Complex value = x[(index / inner / kept * length + index / inner % kept) * inner + index % inner];
    if (real) real[index] = to<Real>(scale * value.at[0]);
    if (imag) imag[index] = to<Imag>(scale * value.at[1]);
}
