// The GPU's instructions on the CPU, in place of machine.cu: a cluster of three blocks of two warps.
#include <math.h>
#include <pthread.h>
#include <string.h>
#define INLINE inline
#define KERNEL void kernel
#define __device__
#define __forceinline__ inline
#define __grid_constant__
#define __expf expf
#define __logf logf
constexpr int THREADS = 64, BLOCKS = 3, SHARED_BYTES = 1 << 18;
struct Index { unsigned x; };
thread_local Index threadIdx, blockIdx;
constexpr Index blockDim{THREADS};
struct alignas(16) int4 { int parts[4]; };
alignas(16) char memories[BLOCKS][SHARED_BYTES];
#define shared_memory memories[blockIdx.x]
pthread_barrier_t of_cluster, of_block[BLOCKS], of_warp[BLOCKS][THREADS / 32];
int awaited_bytes[BLOCKS][64];

struct Half { unsigned short bits; };
struct alignas(16) Halves { unsigned pairs[4]; };
template <class To, class From> To same_bits(From from) { To to; return memcpy(&to, &from, sizeof to), to; }
inline float to_float(Half h) { return same_bits<_Float16>(h); }
inline Half to_half(float value) { return same_bits<Half>((_Float16)value); }
inline float __int_as_float(int bits) { return same_bits<float>(bits); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline int min(int a, int b) { return a < b ? a : b; }
inline void atomicMax(int* p, int value) {
  for (int old = *p; old < value && !__atomic_compare_exchange_n(p, &old, value, 0, 5, 5);) {}
}

inline void await_earlier_launch() {}
inline void announce_start() {}
inline void await_start() { pthread_barrier_wait(&of_cluster); }
inline void __syncthreads() { pthread_barrier_wait(of_block + blockIdx.x); }
inline void meet_all() { pthread_barrier_wait(&of_cluster); }
#include "trtx_turns.cuh"
inline void open_mailbox(int mailbox) { awaited_bytes[blockIdx.x][mailbox] = 0; }
inline void expect(int mailbox, int bytes) { __atomic_fetch_add(&awaited_bytes[blockIdx.x][mailbox], bytes, 5); }
template <class T> void send(T value, T* place, int block, int mailbox) {
  *(T*)((char*)place - shared_memory + memories[block]) = value;
  __atomic_fetch_sub(&awaited_bytes[block][mailbox], sizeof value, 5);
}
inline void await_mail(int, int) { pthread_barrier_wait(&of_cluster); }
template <class T> const T* from_now_on(const T* p) { return p; }
template <class T> T fetch(const T* p) { return (long)p % sizeof(T) ? __builtin_trap(), *p : *p; }  // as a GPU does
template <class T> T from_lane(T value, int flipped) {
  static T lanes[BLOCKS][THREADS];
  lanes[blockIdx.x][threadIdx.x] = value;
  pthread_barrier_wait(&of_warp[blockIdx.x][threadIdx.x / 32]);
  value = lanes[blockIdx.x][threadIdx.x ^ flipped];
  pthread_barrier_wait(&of_warp[blockIdx.x][threadIdx.x / 32]);
  return value;
}

// An argument of a kernel, which becomes whatever type its parameter has.
struct Argument {
  long value;
  template <class T> operator T*() const { return (T*)value; }
  operator const trtx::Plan&() const { return *(trtx::Plan*)value; }
  operator int() const { return value; }
};
const Argument* arguments;
void call();

// Returns whether all mail was as expected, and the kernel kept within its shared memory, which starts as NaN.
extern "C" int launch(const Argument* given, int shared_bytes) {
  arguments = given;
  memset(memories, 0xff, sizeof memories);
  pthread_barrier_init(&of_cluster, 0, BLOCKS * THREADS);
  for (int block = 0; block < BLOCKS; ++block) {
    pthread_barrier_init(of_block + block, 0, THREADS);
    for (auto& warp : of_warp[block]) pthread_barrier_init(&warp, 0, 32);
  }
  pthread_t threads[BLOCKS * THREADS];
  auto start = [](void* at) { return blockIdx.x = (long)at / THREADS, threadIdx.x = (long)at % THREADS, call(), at; };
  for (long at = 0; at < BLOCKS * THREADS; ++at) pthread_create(threads + at, 0, start, (void*)at);
  for (pthread_t thread : threads) pthread_join(thread, 0);
  for (int block = 0; block < BLOCKS; ++block) {
    for (int left : awaited_bytes[block])
      if (left) return false;
    for (int at = shared_bytes; at < SHARED_BYTES; ++at)
      if (memories[block][at] != (char)0xff) return false;
  }
  return true;
}
