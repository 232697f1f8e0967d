// The GPU's instructions on the CPU. A block's threads are coroutines that run one at a time, each until it must wait.
// So a missing barrier reads the poison that shared memory starts with, and a copy lands only when it is awaited.
#include <ucontext.h>
#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <utility>
#include <vector>
#define INLINE inline
#define __device__
#define KERNEL(threads, blocks) void kernel
#define __expf expf
#define __logf logf
using std::max;
using std::min;
using half = unsigned short;
using pair = unsigned;
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack { T at[N]; };

struct Index { unsigned x, y, z; };
struct Copy { void* to; const void* from; bool real; };
struct Thread { ucontext_t context; std::vector<Copy> copies; long barriers, meetings; bool done; };
inline Index threadIdx, blockIdx, gridDim;
inline Pack<pair, 4> shared_memory[1 << 15];
inline Thread threads[512];
inline ucontext_t scheduler;
inline int thread_count, shared_bytes, faults;
inline const char* const* blocks;  // the start and the end of each block of memory, and then null
inline pair mailboxes[2][512][6];

inline void check_global(const void* p, int bytes) {
  bool found = false;
  for (auto block = blocks; *block; block += 2) found |= p >= block[0] && (const char*)p + bytes <= block[1];
  faults += !found || (size_t)p % bytes;
}
inline void check_shared(const void* p) {
  faults += p < shared_memory || (const char*)p + 16 > (const char*)shared_memory + shared_bytes || (size_t)p % 16;
}
inline void meet(long Thread::*counter, int first, int count) {
  Thread& own = threads[threadIdx.x];
  own.*counter += 1;
  for (int other = first; other < first + count; other++)
    while (threads[other].*counter < own.*counter && !(threads[other].done && ++faults)) swapcontext(&own.context, &scheduler);
}
inline void __syncthreads() { meet(&Thread::barriers, 0, thread_count); }
// What each lane of the warp gave.
inline auto exchange(std::initializer_list<pair> words) {
  const int first = threadIdx.x / 32 * 32, turn = threads[threadIdx.x].meetings % 2;
  std::copy(words.begin(), words.end(), mailboxes[turn][threadIdx.x]);
  meet(&Thread::meetings, first, 32);
  return mailboxes[turn] + first;
}

template <class To, class From> To bits(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}
inline float to_float(half h) { return bits<_Float16>(h); }
inline float part_of(pair both, int which) { return to_float(both >> 16 * which); }
inline pair to_pair(double low, double high) { return bits<half>((_Float16)low) | (pair)bits<half>((_Float16)high) << 16; }
inline pair pair_fma(pair a, pair b, pair c) {
  return to_pair((double)part_of(a, 0) * part_of(b, 0) + part_of(c, 0), (double)part_of(a, 1) * part_of(b, 1) + part_of(c, 1));
}
inline pair pair_max(pair a, pair b) { return to_pair(fmaxf(part_of(a, 0), part_of(b, 0)), fmaxf(part_of(a, 1), part_of(b, 1))); }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
inline float __fdividef(float a, float b) { return a / b; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline long long __float2ll_rn(float x) { return llrintf(x); }
inline void atomicAdd(unsigned long long* p, unsigned long long value) { check_global(p, 8), *p += value; }
inline void atomicCAS(int* p, int old, int value) { *p = *p == old ? value : *p; }

template <class T> T fetch(const T* p) {
  const int before = faults;
  check_global(p, sizeof(T));
  return faults == before ? *p : T{};
}
inline void prefetch(const void* p) { check_global(p, 1); }
inline void copy_async(void* to, const void* from, bool real = true) {
  const int before = faults;
  check_shared(to);
  if (real) check_global(from, 16);
  if (faults == before) threads[threadIdx.x].copies.push_back({to, from, real});
}
inline void await_copies() {
  for (Copy& one : std::exchange(threads[threadIdx.x].copies, {})) one.real ? memcpy(one.to, one.from, 16) : memset(one.to, 0, 16);
}
inline void await_earlier_launch() {}
inline void admit_next_launch() {}

// The layouts of these three are those of the PTX manual.
inline void load_matrix(pair (&a)[4], const half* row) {
  check_shared(row);
  const int lane = threadIdx.x % 32;
  auto rows = exchange({pair(row - (half*)shared_memory)});
  for (int i = 0; i < 4; i++) memcpy(a + i, (half*)shared_memory + rows[8 * i + lane / 4][0] + lane % 4 * 2, 4);
}
inline pair transposed(pair a) {
  const int row = threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2;
  auto lanes = exchange({a});
  auto at = [&](int y) { return lanes[4 * y + row / 2][0] >> row % 2 * 16 & 0xffff; };
  return at(column) | at(column + 1) << 16;
}
inline void multiply_add(float (&sum)[4], const pair (&a)[4], pair b0, pair b1) {
  const int row = threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2;
  auto lanes = exchange({a[0], a[1], a[2], a[3], b0, b1});
  for (int i = 0; i < 4; i++)
    for (int k = 0; k < 16; k++)
      sum[i] += part_of(lanes[4 * row + k % 8 / 2][i / 2 + k / 8 * 2], k % 2) * part_of(lanes[4 * (column + i % 2) + k % 8 / 2][4 + k / 8], k % 2);
}
inline float from_lane(float value, int flipped) { return bits<float>(exchange({bits<pair>(value)})[threadIdx.x % 32 ^ flipped][0]); }

inline std::function<void()> thread_body;
inline void run_block(bool backwards) {
  static std::vector<char> stacks(512 << 17);
  memset(shared_memory, 0xff, shared_bytes + 4096);
  for (int at = 0; at < thread_count; at++) {
    Thread& one = threads[at] = {};
    getcontext(&one.context);
    one.context.uc_stack = {stacks.data() + (at << 17), 0, 1 << 17};
    one.context.uc_link = &scheduler;
    makecontext(&one.context, [] { thread_body(), threads[threadIdx.x].done = true; }, 0);
  }
  for (int left = thread_count, round = 0; left; round++)
    for (int warp = 0; warp < thread_count; warp += 32)
      for (bool meeting = true; meeting;) {  // a warp goes on to its next barrier before another starts
        meeting = false;
        for (int at = warp; at < warp + 32; at++) {
          Thread& one = threads[threadIdx.x = backwards ? thread_count - 1 - at : at];
          const long before = one.meetings;
          if (!one.done) swapcontext(&scheduler, &one.context), left -= one.done;
          meeting |= one.meetings != before;
        }
      }
  faults += std::count((char*)shared_memory + shared_bytes, (char*)shared_memory + shared_bytes + 4096, (char)0xff) != 4096;
}

template <class... Args, size_t... I> void call(void (*kernel)(Args...), const long long* args, std::index_sequence<I...>) {
  kernel(bits<Args>(args[I])...);
}
// `shape` has the grid, the threads and the shared bytes. Returns the number of faults.
template <class... Args> int launch(void (*kernel)(Args...), const int* shape, const long long* args, const char* const* memory) {
  gridDim = {(unsigned)shape[0], (unsigned)shape[1], (unsigned)shape[2]};
  thread_count = shape[3], shared_bytes = shape[4], blocks = memory, faults = 0;
  thread_body = [&] { call(kernel, args, std::index_sequence_for<Args...>()); };
  for (unsigned at = 0; at < gridDim.x * gridDim.y * gridDim.z; at++) {
    blockIdx = {at % gridDim.x, at / gridDim.x % gridDim.y, at / gridDim.x / gridDim.y};
    run_block(at % 2);
  }
  return faults;
}
