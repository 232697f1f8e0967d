// The stages of a kernel. Every block keeps its own copy of each small tensor in shared memory. So all blocks repeat a
// small stage and need not wait for each other, while they share a large one and write its results to every copy.
#define INFINITE __int_as_float(0x7f800000)
#define tanhf(x) (1.f - __fdividef(2.f, __expf(2.f * (x)) + 1.f))  // with no branch, so that loads can go ahead of it
using Long = long long;

template <class T> INLINE T* stored(int offset) { return (T*)(shared_memory + offset); }
INLINE constexpr int rounded(int bytes) { return (bytes + 15) & ~15; }

template <int COUNT> INLINE void copy_constants(const Halves* source) {
  constexpr int EACH = (COUNT + THREADS - 1) / THREADS;
  Halves held[EACH + 1];  // so that all reads are under way together
#pragma unroll
  for (int step = 0; step < EACH; ++step) held[step] = fetch(source + min(step * THREADS + (int)threadIdx.x, COUNT - 1));
#pragma unroll
  for (int step = 0; step < EACH; ++step)
    if (const int at = step * THREADS + threadIdx.x; at < COUNT) stored<Halves>(0)[at] = held[step];
}

// Small stages start at different threads, so that they run side by side.
INLINE int thread_from(int first) { return (threadIdx.x + THREADS - first % THREADS) % THREADS; }

template <class Body> INLINE void for_each(int count, int first, Body body) {
  for (int at = thread_from(first); at < count; at += THREADS) body(at);
}
template <class Body> INLINE void for_each_once(int count, int first, Body body) {
  const int start = (blockIdx.x + first / 32) % BLOCKS * THREADS + thread_from(first);
  for (int at = start; at < count; at += BLOCKS * THREADS) body(at);
}

struct Sum {
  float value = 0;
  INLINE void take(float term, int) { value += term; }
  INLINE void meet(int flipped) { value += from_lane(value, flipped); }
  INLINE float result() const { return value; }
};
struct Max {
  float value = -INFINITE;
  INLINE void take(float term, int) { value = fmaxf(value, term); }
  INLINE void meet(int flipped) { take(from_lane(value, flipped), 0); }
  INLINE float result() const { return value; }
};
struct ArgMax {
  float value = -INFINITE;
  int place = 0x7fffffff;
  INLINE void take(float term, int at) {
    if (term > value || (term == value && at < place)) value = term, place = at;
  }
  INLINE void meet(int flipped) { take(from_lane(value, flipped), from_lane(place, flipped)); }
  INLINE int result() const { return place; }
};

// LANES threads work on each result: `share(fold, at, lane)` takes in one lane's terms. With a mailbox, the blocks
// share the results among them.
template <class Fold, int LANES, int MAILBOX, class T, class Share>
INLINE void reduce(T* results, int count, int first, Share share) {
  constexpr bool SHARED = MAILBOX >= 0;
  const int each = SHARED ? (count + BLOCKS - 1) / BLOCKS : count, begin = SHARED ? blockIdx.x * each : 0;
  const int end = min(begin + each, count), thread = thread_from(first), lane = thread % LANES;
  for (int of_warp = begin + thread / 32 * (32 / LANES); of_warp < end; of_warp += THREADS / LANES) {
    const int at = of_warp + thread % 32 / LANES;
    Fold fold;
    if (at < end) share(fold, at, lane);
#pragma unroll
    for (int flipped = 1; flipped < LANES; flipped *= 2) fold.meet(flipped);
    if (at < end && SHARED)
      for (int block = lane; block < BLOCKS; block += LANES) send(fold.result(), results + at, block, MAILBOX);
    if (at < end && !SHARED && !lane) results[at] = fold.result();
  }
}

template <int LANES, class Fold, class Term> INLINE void take_terms(Fold& fold, int length, int lane, Term term) {
  const int whole = length / LANES;
#pragma unroll 16
  for (int step = 0; step < whole; ++step) fold.take(term(step * LANES + lane), step * LANES + lane);
  if (const int last = whole * LANES + lane; last < length) fold.take(term(last), last);
}

// A row of weights is padded with zeros to whole reads of all its lanes.
template <int LANES, int LENGTH, class Term>
INLINE void take_weighted(Sum& sum, const Halves* weights, int row, int lane, Term term) {
  constexpr int READS = (LENGTH + 8 * LANES - 1) / (8 * LANES);
#pragma unroll 8
  for (int read = 0; read < READS; ++read) {
    const Halves eight = fetch(weights + (row * READS + read) * LANES + lane);
#pragma unroll
    for (int part = 0; part < 8; ++part) {
      const int at = (read * LANES + lane) * 8 + part;
      const Half weight{(unsigned short)(eight.pairs[part / 2] >> part % 2 * 16)};
      if (LENGTH % (8 * LANES) == 0 || at < LENGTH) sum.value += to_float(weight) * term(at);
    }
  }
}

// The number of the check that has failed, of which 1 is for values that must not occur.
struct Faults {
  int number = 0;
  INLINE float no_nan(float value) { return number = value != value ? 1 : number, value; }
  INLINE float finite(float value) { return number = fabsf(value) < INFINITE ? number : 1, value; }
  INLINE Half narrowed(float value) { return finite(to_float(to_half(value))), to_half(value); }
  INLINE int index(Long value, int size, bool from_end, int check) {
    value += from_end && value < 0 ? size : 0;
    return value >= 0 && value < size ? (int)value : (number = number ? number : check, 0);
  }
};
