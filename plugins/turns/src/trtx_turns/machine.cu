// The GPU's own instructions. All else is plain C++, so the tests run it on the CPU with another version of this file.
#include "trtx_turns.cuh"
#define INLINE __device__ __forceinline__
constexpr int THREADS = 512;
extern __shared__ __align__(16) char shared_memory[];

#if __CUDA_ARCH__ >= 900
constexpr int BLOCKS = 8;
#define KERNEL extern "C" __global__ __cluster_dims__(BLOCKS) __launch_bounds__(THREADS) void kernel
INLINE void await_earlier_launch() { asm volatile("griddepcontrol.launch_dependents;\ngriddepcontrol.wait;" ::: "memory"); }

// Blocks pass results on through mailboxes, which count the bytes that arrive. A barrier of the whole cluster would
// take twice as long, since it waits for all earlier writes to global memory too.
__shared__ unsigned long long mailboxes[64];
INLINE unsigned in_own_block(const void* p) { return (unsigned)__cvta_generic_to_shared(p); }
INLINE unsigned in_block(const void* p, int block) {
  unsigned address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(in_own_block(p)), "r"(block));
  return address;
}
INLINE void open_mailbox(int mailbox) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(in_own_block(mailboxes + mailbox)) : "memory");
}
INLINE void expect(int mailbox, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               ::"r"(in_own_block(mailboxes + mailbox)), "r"(bytes) : "memory");
}
template <class T> INLINE void send(T value, T* place, int block, int mailbox) {
  union { T given; unsigned bits; } word{value};
  asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];"
               ::"r"(in_block(place, block)), "r"(word.bits), "r"(in_block(mailboxes + mailbox, block)) : "memory");
}
INLINE void await_mail(int mailbox, int turn) {
  asm volatile("{\n.reg .pred full;\nagain: mbarrier.try_wait.parity.shared::cta.b64 full, [%0], %1;\n@!full bra again;\n}"
               ::"r"(in_own_block(mailboxes + mailbox)), "r"(turn % 2) : "memory");
}
// What the last warp has written until then is seen by every block that has waited for the start.
INLINE void announce_start() {
  if (threadIdx.x >= THREADS - 32) asm volatile("barrier.cluster.arrive.release;" ::: "memory");
  else asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}
INLINE void await_start() { asm volatile("barrier.cluster.wait;" ::: "memory"); }
INLINE void meet_all() { asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory"); }
#else  // without clusters, the first block does all the work
constexpr int BLOCKS = 1;
#define KERNEL extern "C" __global__ __launch_bounds__(THREADS) void kernel
INLINE void await_earlier_launch() {}
INLINE void open_mailbox(int) {}
INLINE void expect(int, int) {}
template <class T> INLINE void send(T value, T* place, int, int) { *place = value; }
INLINE void await_mail(int, int) {}
INLINE void announce_start() {}
INLINE void await_start() {}
INLINE void meet_all() { __syncthreads(); }
#endif

struct Half { unsigned short bits; };
struct alignas(16) Halves { unsigned pairs[4]; };

INLINE float to_float(Half h) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(h.bits));
  return value;
}
INLINE Half to_half(float value) {
  Half h;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h.bits) : "f"(value));
  return h;
}

// No read through the result can move in front of this.
template <class T> INLINE const T* from_now_on(const T* p) {
  asm volatile("" : "+l"(p)::"memory");
  return p;
}
// Past the L1 cache, in which a launch that started early may find stale lines.
template <class T> INLINE T fetch(const T* p) {
  union { T value; unsigned words[4]; unsigned short small; } raw;
  unsigned* w = raw.words;
  if constexpr (sizeof(T) == 16)
    asm("ld.global.cg.v4.b32 {%0, %1, %2, %3}, [%4];" : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3]) : "l"(p));
  else if constexpr (sizeof(T) == 8) asm("ld.global.cg.v2.b32 {%0, %1}, [%2];" : "=r"(w[0]), "=r"(w[1]) : "l"(p));
  else if constexpr (sizeof(T) == 4) asm("ld.global.cg.b32 %0, [%1];" : "=r"(w[0]) : "l"(p));
  else if constexpr (sizeof(T) == 2) asm("ld.global.cg.b16 %0, [%1];" : "=h"(raw.small) : "l"(p));
  else asm("ld.global.cg.u8 %0, [%1];" : "=r"(w[0]) : "l"(p));
  return raw.value;
}
template <class T> INLINE T from_lane(T value, int flipped) { return __shfl_xor_sync(~0u, value, flipped); }
