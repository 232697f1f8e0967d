// What happens between the steps of a loop or a branch: tensors are moved, and a conditional node is told what to do.
// All fields are 64 bits wide, in the order in which moves.py packs them.

extern "C" __device__ void cudaGraphSetConditional(unsigned long long handle, unsigned value);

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

__device__ Int position(Bound bound, Int length) {
  Int value = bound.bytes == 8 ? *(const Int*)bound.at : *(const int*)bound.at;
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
    const Int end = position(one.end, one.length);
    for (Int row = position(one.start, one.length); row < end; ++row)
      target[(at / one.run * one.length + row) * one.run + at % one.run] = value;
  }
}

// By one warp.
__device__ void decide(const Plan& plan, int lane) {
  bool goes_on = !plan.condition || *plan.condition;
  if (plan.turns) {
    const Int turns = plan.condition ? *plan.turns + 1 : 0;
    bool failed = false;
    for (Int word = lane; word < plan.word_count; word += 32) failed |= plan.words[word * WORD_STRIDE] > 0;
    goes_on &= !__any_sync(~0u, failed);
    if (lane) return;
    *plan.turns = turns;
    if (goes_on && (turns >= plan.most_turns || (turns % TURNS_PER_LOOK == TURNS_PER_LOOK - 1 && *plan.stop))) {
      *plan.status = turns >= plan.most_turns ? PAST_LIMIT : INTERRUPTED;
      goes_on = false;
    }
  }
  if (!lane) cudaGraphSetConditional(plan.handle, goes_on);
}

extern "C" __global__ void kernel(const __grid_constant__ Plan plan) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  const unsigned threads = gridDim.x * blockDim.x;
  unsigned first = blockIdx.x * blockDim.x + threadIdx.x;
  const bool decides = plan.handle && first >= threads - 32;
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
  if (decides) decide(plan, threadIdx.x % 32);
}
