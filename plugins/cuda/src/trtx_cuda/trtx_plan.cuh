// How tensors are moved between the turns of a loop, and what ends the loop.
// All fields are 64 bits wide, in the order in which moves.py packs them.
namespace trtx {

typedef long long Int;
constexpr int MOST_MOVES = 24;
constexpr int WORD_STRIDE = 64;     // between status words
constexpr int TURNS_PER_LOOK = 32;  // at the host's flag, which is read across the bus
enum { PAST_LIMIT = 1, INTERRUPTED = 2 };

struct Bound {
  const void* at;
  Int bytes;
};

// Copies `count` units. With a `start`, they are runs of `run` units, each of which goes into a slice of its axis.
struct Move {
  char* target;
  const char* source;
  Int unit, count;
  Int waits;  // for the moves before it, which only one block can do
  Bound start, end;
  Int run, length;
  int* status;  // if not null, it is set to `fault` by a slice from -1 to 0
  Int fault;
};

struct Plan {
  unsigned long long handle;  // or 0, to decide nothing
  const bool* condition;      // or null, as a loop starts
  Int* turns;                 // or null, for a branch
  Int most_turns;
  const volatile int* stop;
  int* status;
  const int* words;  // any fault among these ends the loop, so that no later turn overwrites it
  Int word_count;
  Int move_count;
  Move moves[MOST_MOVES];
};

__device__ Int read(Bound bound) { return bound.bytes == 8 ? *(const Int*)bound.at : *(const int*)bound.at; }

__device__ Int position(Int value, Int length) {
  value += value < 0 ? length : 0;
  return value < 0 ? 0 : value > length ? length : value;
}

template <class Unit>
__device__ void move(const Move& one, Int first, Int threads) {
  Unit* target = (Unit*)one.target;
  for (Int at = first; at < one.count; at += threads) {
    const Unit value = ((const Unit*)one.source)[at];
    if (!one.start.at) {
      target[at] = value;
      continue;
    }
    const Int start = read(one.start), end = read(one.end);
    if (one.status && start == -1 && end == 0) *one.status = one.fault;
    for (Int row = position(start, one.length); row < position(end, one.length); ++row)
      target[(at / one.run * one.length + row) * one.run + at % one.run] = value;
  }
}

// By so many `threads`, of which this is the `first`.
__device__ void move_all(const Plan& plan, unsigned first, unsigned threads) {
  for (int index = 0; index < plan.move_count; ++index) {
    const Move& one = plan.moves[index];
    if (one.waits) __syncthreads();
    if (one.unit == 16) move<int4>(one, first, threads);
    else if (one.unit == 4) move<int>(one, first, threads);
    else move<char>(one, first, threads);
    // The next move starts at another warp, so that small ones run side by side.
    const unsigned used = (unsigned)((one.count + 31) & ~31ll) % threads;
    first = first >= used ? first - used : first + threads - used;
  }
}

__device__ bool is_time_to_look(Int turns) { return turns % TURNS_PER_LOOK == TURNS_PER_LOOK - 1; }

}  // namespace trtx
