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

// What follows needs Hopper. A round of a barrier ends with its last arrival, and the next round then starts.
struct alignas(8) Barrier { unsigned opaque[2]; };
INLINE void start_barrier(Barrier* barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(arrivals) : "memory");
}
INLINE void arrive(Barrier* barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}
INLINE void arrive_after_copies(Barrier* barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(shared_address(barrier)) : "memory");
}
INLINE void await_round(Barrier* barrier, int round) {
  asm volatile("{\n.reg .pred over;\nagain: mbarrier.try_wait.parity.shared::cta.b64 over, [%0], %1;\n@!over bra again;\n}"
               ::"r"(shared_address(barrier)), "r"(round & 1) : "memory");
}
// Comes between what threads did to shared memory and a bulk copy there.
INLINE void admit_bulk_copies() { asm volatile("fence.proxy.async;" ::: "memory"); }
// The copy arrives at the barrier when it has ended.
INLINE void copy_bulk(void* to, const void* from, int bytes, Barrier* barrier) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%3], %2;\n"
               "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               ::"r"(shared_address(to)), "l"(from), "r"(bytes), "r"(shared_address(barrier)) : "memory");
}
// For a value that all lanes share. Telling the compiler so lets it use the warp's own registers.
INLINE int uniform(int value) { return __shfl_sync(~0u, value, 0); }

// Four warps multiply 64 x 16 inputs by 16 x N weights, while the threads go on. Weights lie in squares of 8 x 8 with a
// row for each output: the next eight inputs are 128 bytes further, and the next eight outputs 1024. `start` counts
// 16 bytes at a time from the start of shared memory.
#define FOUR(at) "+f"(sum[at]), "+f"(sum[at + 1]), "+f"(sum[at + 2]), "+f"(sum[at + 3])
#define SIXTEEN(at) FOUR(at), FOUR(at + 4), FOUR(at + 8), FOUR(at + 12)
#define FACTORS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(descriptor)
template <int N> INLINE void group_multiply_add(float* sum, const pair (&a)[4], unsigned start) {
  const unsigned long long descriptor = 64ull << 32 | (8 << 16) + (shared_address(shared_memory) >> 4 & 0x3fff) + start;
  if constexpr (N == 32)
    asm volatile("wgmma.mma_async.sync.aligned.m64n32k16.f32.f16.f16 {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, "
                 "%12, %13, %14, %15}, {%16, %17, %18, %19}, %20, 1, 1, 1, 0;" : SIXTEEN(0) : FACTORS);
  else if constexpr (N == 64)
    asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, "
                 "%12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "
                 "{%32, %33, %34, %35}, %36, 1, 1, 1, 0;" : SIXTEEN(0), SIXTEEN(16) : FACTORS);
  else
    asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, "
                 "%12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
                 "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, "
                 "%52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, {%64, %65, %66, %67}, %68, 1, 1, 1, 0;"
                 : SIXTEEN(0), SIXTEEN(16), SIXTEEN(32), SIXTEEN(48) : FACTORS);
}
INLINE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void end_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int LEFT> INLINE void await_products() { asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(LEFT) : "memory"); }
// Keeps the compiler from moving a use of the sum past a wait.
INLINE void pin(float& sum) { asm volatile("" : "+f"(sum)::"memory"); }
