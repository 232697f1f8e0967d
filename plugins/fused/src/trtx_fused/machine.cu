// The GPU's own instructions. All else is plain C++, so tests run it on the CPU with another version of this file.
#define INLINE __device__ __forceinline__
#define KERNEL(threads, blocks) extern "C" __global__ __launch_bounds__(threads, blocks) void kernel
using half = unsigned short;
using pair = unsigned;  // two halves
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack { T at[N]; };

extern __shared__ Pack<pair, 4> shared_memory[];
INLINE unsigned shared_address(const void* p) { return (unsigned)__cvta_generic_to_shared(p); }

INLINE pair to_pair(float low, float high) {
  pair both;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  return both;
}
INLINE float to_float(half h) {
  float f;
  asm("cvt.f32.f16 %0, %1;" : "=f"(f) : "h"(h));
  return f;
}
INLINE float part_of(pair both, int which) {
  half low, high;
  asm("mov.b32 {%0, %1}, %2;" : "=h"(low), "=h"(high) : "r"(both));
  return to_float(which ? high : low);
}
INLINE pair pair_fma(pair a, pair b, pair c) {
  asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
  return c;
}
INLINE pair pair_max(pair a, pair b) {
  asm("max.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

// What another launch wrote is read past the L1 cache, which a launch that did not wait may find stale.
template <class T> INLINE T fetch(const T* p) {
  union { T value; unsigned words[4]; half small; } raw;
  unsigned* w = raw.words;
  if constexpr (sizeof(T) == 16)
    asm volatile("ld.global.cg.v4.b32 {%0, %1, %2, %3}, [%4];" : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3]) : "l"(p));
  else if constexpr (sizeof(T) == 8) asm volatile("ld.global.cg.v2.b32 {%0, %1}, [%2];" : "=r"(w[0]), "=r"(w[1]) : "l"(p));
  else if constexpr (sizeof(T) == 4) asm volatile("ld.global.cg.b32 %0, [%1];" : "=r"(w[0]) : "l"(p));
  else if constexpr (sizeof(T) == 2) asm volatile("ld.global.cg.b16 %0, [%1];" : "=h"(raw.small) : "l"(p));
  else asm volatile("ld.global.cg.u8 %0, [%1];" : "=r"(w[0]) : "l"(p));
  return raw.value;
}
INLINE void prefetch(const void* p) { asm volatile("prefetch.global.L2 [%0];" ::"l"(p)); }

// Copies 16 bytes into shared memory, or zeros if the source is not `real`.
INLINE void copy_async(void* to, const void* from, bool real = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from), "r"(real ? 16 : 0));
}
INLINE void await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

INLINE void await_earlier_launch() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
INLINE void admit_next_launch() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

INLINE void load_matrix(pair (&a)[4], const half* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3]) : "r"(shared_address(row)));
}
INLINE pair transposed(pair a) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(a));
  return a;
}
INLINE void multiply_add(float (&sum)[4], const pair (&a)[4], pair b0, pair b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
INLINE float from_lane(float value, int flipped) { return __shfl_xor_sync(~0u, value, flipped); }
