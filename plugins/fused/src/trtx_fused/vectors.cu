// A few neighbouring channels of one pixel, and how they move between memories. T is the block's number of threads.
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#define EACH(count) UNROLL for (int i = 0; i < (count); i++)
#define THREAD ((int)threadIdx.x)
constexpr int WARPS = T / 32;
constexpr pair LOWEST = 0xfbfffbffu;
// Sums over an image are added up as integers in these units, so that the order of the blocks does not matter.
constexpr float SUM_UNITS = 1 << 20;

template <int L> using Floats = Pack<float, L>;
template <int L> using Halves = Pack<pair, (L + 1) / 2>;
__device__ constexpr int pieces(int whole, int piece) { return (whole + piece - 1) / piece; }
__device__ constexpr int least(int a, int b) { return a < b ? a : b; }
INLINE int clamped(int i, int size) { return max(min(i, size - 1), 0); }
INLINE int quotient(int a, int b) { return (unsigned)a / (unsigned)b; }
INLINE int rest(int a, int b) { return (unsigned)a % (unsigned)b; }
template <class E> INLINE E* shared_at(int bytes) { return (E*)((char*)shared_memory + bytes); }

template <int L> INLINE Floats<L> widen(Halves<L> h) {
  Floats<L> f;
  EACH(L) f.at[i] = part_of(h.at[i / 2], i % 2);
  return f;
}
template <int L> INLINE Halves<L> narrow(Floats<L> f) {
  Halves<L> h;
  EACH((L + 1) / 2) h.at[i] = to_pair(f.at[2 * i], f.at[least(2 * i + 1, L - 1)]);
  return h;
}
template <int L> INLINE Halves<L> or_else(bool wanted, Halves<L> h, pair other) {
  EACH((L + 1) / 2) h.at[i] = wanted ? h.at[i] : other;
  return h;
}
template <int L> INLINE Floats<L> read(const float* p) { return *(const Floats<L>*)p; }
template <int L> INLINE Floats<L> read(const half* p) {
  if constexpr (L == 1) return {to_float(*p)};
  else return widen<L>(*(const Halves<L>*)p);
}
template <int L> INLINE Floats<L> read_global(const half* p) {
  if constexpr (L == 1) return {to_float(fetch(p))};
  else return widen<L>(fetch((const Halves<L>*)p));
}
template <int L> INLINE Floats<L> read_sums(const long long* p) {
  Floats<L> f;
  using Sums = Pack<long long, least(L, 2)>;
  UNROLL for (int first = 0; first < L; first += 2) {
    const Sums two = fetch((const Sums*)(p + first));
    EACH(least(L, 2)) f.at[first + i] = (float)two.at[i] * (1 / SUM_UNITS);
  }
  return f;
}
template <int L> INLINE void write(half* p, Halves<L> h) {
  if constexpr (L == 1) *p = (half)h.at[0];
  else *(Halves<L>*)p = h;
}

INLINE float element(half h) { return to_float(h); }
INLINE float element(float f) { return f; }
INLINE float element(unsigned char byte) { return byte; }

// Zero times a number is zero, unless the number is not finite. A launch on stand-ins has the `number` 0, and is silent.
struct Watch {
  pair halves = 0;
  float floats = 0;
  template <int N> INLINE void see(Pack<pair, N> h) { EACH(N) halves = pair_fma(h.at[i], 0, halves); }
  template <int N> INLINE void see(Floats<N> f) { EACH(N) floats = fmaf(f.at[i], 0.f, floats); }
  INLINE void report(int* status, int number) {
    if ((halves & 0x7fff7fffu || floats != 0) && number) {
      await_earlier_launch();  // it may be the one that clears the word
      atomicCAS(status, 0, number);
    }
  }
};

// Where element `i` of a resized axis lies between two of the source.
struct Between {
  int low, high;
  float share;
  INLINE Between(float position, int size) {
    position = fmaxf(position, 0.f);
    low = min((int)position, size - 1), high = min(low + 1, size - 1), share = position - low;
  }
};

// Weights do not depend on the launch before, so they arrive while it still runs.
INLINE void stage(void* to, const void* from, int bytes) {
  ROLLED for (int at = THREAD * 16; at < bytes; at += T * 16) copy_async((char*)to + at, (const char*)from + at);
}
template <int ROWS, int BYTES> INLINE void stage_rows(void* to, const void* from, int stride, int real_bytes) {
  ROLLED for (int at = THREAD * 16; at < ROWS * BYTES; at += T * 16)
    copy_async((char*)to + at, (const char*)from + quotient(at, BYTES) * stride + rest(at, BYTES), rest(at, BYTES) < real_bytes);
}
// The `blocks` that will read the same weights each bring a share of them into the L2 cache.
INLINE void warm(const void* from, int bytes, int block, int blocks) {
  ROLLED for (long long at = (block * (long long)T + THREAD) * 128; at < bytes; at += blocks * (T * 128LL)) prefetch((const char*)from + at);
}
// Fills a buffer of H x W pixels outside the rows and columns that a step writes.
template <int H, int W, int PITCH, int TOP, int BOTTOM, int LEFT, int RIGHT> INLINE void fill_margin(half* to, pair filler) {
  ROLLED for (int at = THREAD; at < H * W * PITCH / 8; at += T) {
    const int y = quotient(at, W * PITCH / 8), x = rest(quotient(at, PITCH / 8), W);
    if (y < TOP || y >= BOTTOM || x < LEFT || x >= RIGHT) write<8>(to + 8 * at, {filler, filler, filler, filler});
  }
}
