// The GPU's instructions on the CPU, in place of machine.cu. It includes no header, so that kernels compile quickly.
#define INLINE inline
#define __device__
#define KERNEL(threads, blocks) void kernel
#define __expf expf
#define __logf logf
using half = unsigned short;
using pair = unsigned;
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack { T at[N]; };
struct Index { unsigned x, y, z; };
extern Index threadIdx, blockIdx, gridDim;
extern Pack<pair, 4> shared_memory[];

extern "C" {
float expf(float), logf(float), sqrtf(float), tanhf(float), erff(float), erfcf(float), fabsf(float), floorf(float);
float expm1f(float), log1pf(float), powf(float, float), copysignf(float, float), fmaf(float, float, float);
float fmaxf(float, float), fminf(float, float);
}
inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
inline float __fdividef(float a, float b) { return a / b; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline long long __float2ll_rn(float x) { return __builtin_llrintf(x); }

bool is_global(const void* p, int bytes);
inline void atomicAdd(unsigned long long* p, unsigned long long value) { if (is_global(p, 8)) *p += value; }
inline void atomicCAS(int* p, int old, int value) { *p = *p == old ? value : *p; }
template <class T> T fetch(const T* p) { return is_global(p, sizeof(T)) ? *p : T{}; }
inline void prefetch(const void* p) { is_global(p, 1); }

float to_float(half h);
float part_of(pair both, int which);
pair to_pair(double low, double high);
pair pair_fma(pair a, pair b, pair c);
pair pair_max(pair a, pair b);
void __syncthreads();
void copy_async(void* to, const void* from, bool real = true);
void await_copies();
void await_earlier_launch();
void admit_next_launch();
void load_matrix(pair (&a)[4], const half* row);
pair transposed(pair a);
void multiply_add(float (&sum)[4], const pair (&a)[4], pair b0, pair b1);
float from_lane(float value, int flipped);

struct alignas(8) Barrier { short arrivals, missing; int round; };
void start_barrier(Barrier* barrier, int arrivals);
void arrive(Barrier* barrier);
void await_round(Barrier* barrier, int round);
inline void arrive_after_copies(Barrier* barrier) { await_copies(), arrive(barrier); }
void copy_bulk(void* to, const void* from, int bytes, Barrier* barrier);
void start_product(int outputs, float* sum, const pair (&a)[4], unsigned start);
void end_products();
void finish_products(int left);
template <int N> void group_multiply_add(float* sum, const pair (&a)[4], unsigned start) { start_product(N, sum, a, start); }
template <int LEFT> void await_products() { finish_products(LEFT); }
inline int uniform(int value) { return value; }
inline void admit_bulk_copies() {}
inline void begin_products() {}
inline void pin(float&) {}

// An argument of a kernel, which becomes whatever type its parameter has.
struct Argument {
  union { void* address; int integer; float number; };
  template <class T> operator T*() const { return (T*)address; }
  operator int() const { return integer; }
  operator float() const { return number; }
};
