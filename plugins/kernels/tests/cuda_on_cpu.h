// Enough of CUDA to run kernels on a CPU. The threads of a block are fibers. Each warp runs alone from one barrier to
// the next, in an order that changes, so a missing barrier gives a wrong result.

#include <setjmp.h>
#include <ucontext.h>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ thread_local  // which is static in a function, and may also be extern

#define expf __builtin_expf
#define __expf __builtin_expf
#define powf __builtin_powf
#define sqrtf __builtin_sqrtf
#define log2 __builtin_log2
#define tanhf __builtin_tanhf
#define floorf __builtin_floorf
#define ceilf __builtin_ceilf
#define fminf __builtin_fminf
#define fmaxf __builtin_fmaxf
#define __ffs __builtin_ffs
#define __popc __builtin_popcount

inline float __fdividef(float a, float b) { return a / b; }
inline void sincospif(float x, float* sine, float* cosine) {
    *sine = __builtin_sin(x * 3.141592653589793), *cosine = __builtin_cos(x * 3.141592653589793);
}
inline float __fmul_rn(float a, float b) { return a * b; }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return 1ull * a * b >> 32; }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
template <class T> T min(T a, T b) { return a < b ? a : b; }
template <class T> T max(T a, T b) { return a > b ? a : b; }

template <class T> T atomicAdd(T* target, T value) {
    T old = *target;
    *target += value;
    return old;
}

struct __half {
    _Float16 value;
    __half() = default;
    __half(float x) : value(x) {}
    operator float() const { return value; }
};

struct __nv_bfloat16 {
    unsigned short bits;
    __nv_bfloat16() = default;
    __nv_bfloat16(float x) {
        unsigned wide = __float_as_uint(x);
        bits = x != x ? 0x7fff : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
    }
    operator float() const { return __uint_as_float(unsigned(bits) << 16); }
};

struct dim3 {
    unsigned x, y, z;
};
static dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace cpu {

enum State { READY, AT_WARP, AT_BLOCK, DONE };
constexpr int MAX_THREADS = 1024, STACK_BYTES = 32 << 10;

static jmp_buf scheduler, fibers[MAX_THREADS];
static State states[MAX_THREADS];
static unsigned long long offered[MAX_THREADS], exchanged[MAX_THREADS];
static int current, started;
static void (*body)();
static const char* fault;

// Jumps, unlike swapcontext, need no system call.
inline void wait(State state) {
    states[current] = state;
    if (!_setjmp(fibers[current])) _longjmp(scheduler, 1);
}

inline void fiber() {
    for (;;) wait(DONE), body();
}

__attribute__((noinline)) inline void start_fiber() {
    alignas(64) static char stacks[MAX_THREADS][STACK_BYTES];
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stacks[current = started++], 0, STACK_BYTES};
    makecontext(&context, fiber, 0);
    if (!_setjmp(scheduler)) setcontext(&context);
}

__attribute__((noinline)) inline void resume(unsigned thread) {
    current = thread;
    threadIdx = {thread % blockDim.x, thread / blockDim.x % blockDim.y, thread / blockDim.x / blockDim.y};
    if (!_setjmp(scheduler)) _longjmp(fibers[current], 1);
}

inline void run_warp(int first, int lanes, bool backwards) {
    for (int waiting = lanes; waiting == lanes;) {
        waiting = 0;
        for (int i = 0; i < lanes; ++i) {
            int thread = first + (backwards ? lanes - 1 - i : i);
            if (states[thread] != DONE) resume(thread);
            waiting += states[thread] == AT_WARP;
        }
        if (waiting && waiting != 32) fault = "only some lanes of a warp reach a shuffle or ballot";
        for (int i = first; i < first + lanes; ++i) exchanged[i] = offered[i];
    }
}

inline void run_block(int threads) {
    static unsigned random = 1;
    const int warps = (threads + 31) / 32;
    for (int i = 0; i < threads; ++i) states[i] = READY;
    for (int waiting = threads; waiting && !fault;) {
        const bool backwards = (random = random * 1664525 + 1013904223) >> 31;
        for (int i = 0; i < warps; ++i) {
            int first = 32 * (backwards ? warps - 1 - i : i);
            run_warp(first, min(32, threads - first), backwards);
        }
        waiting = 0;
        for (int i = 0; i < threads; ++i) waiting += states[i] == AT_BLOCK;
        if (waiting && waiting != threads) fault = "only some threads of a block reach a barrier";
    }
}

// What each lane of the warp has given.
template <class T> const unsigned long long* exchange(T value) {
    __builtin_memcpy(&(offered[current] = 0), &value, sizeof(T));
    wait(AT_WARP);
    return exchanged + current / 32 * 32;
}

template <class T> T from_lane(T value, int lane) {
    const unsigned long long* all = exchange(value);
    if (0 <= lane && lane < 32) __builtin_memcpy(&value, all + lane, sizeof(T));
    return value;
}

template <int...> struct Indices {};

template <class... Parameters, int... I> void call(void (*kernel)(Parameters...), void** arguments, Indices<I...>) {
    kernel(*static_cast<Parameters*>(arguments[I])...);
}

// Returns what went wrong, if anything.
template <class... Parameters>
const char* launch(void (*kernel)(Parameters...), const dim3* sizes, void** arguments, const int* bytes, int count) {
    int i = 0;
    if (count != sizeof...(Parameters) || (... || (bytes[i++] != sizeof(Parameters))))
        return "the arguments do not fit the parameters";
    static void (*running)(Parameters...);
    static void** given;
    running = kernel, given = arguments, gridDim = sizes[0], blockDim = sizes[1], fault = nullptr;
    body = [] { call(running, given, Indices<__integer_pack(int(sizeof...(Parameters)))...>()); };
    const int threads = blockDim.x * blockDim.y * blockDim.z;
    while (started < threads) start_fiber();
    for (blockIdx.z = 0; blockIdx.z < gridDim.z; ++blockIdx.z)
        for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y)
            for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) run_block(threads);
    if (fault) started = 0;
    return fault;
}

}  // namespace cpu

inline void __syncthreads() { cpu::wait(cpu::AT_BLOCK); }
inline void __syncwarp() { cpu::wait(cpu::AT_WARP); }
template <class T> T __shfl_sync(unsigned, T value, int lane) { return cpu::from_lane(value, lane % 32); }
template <class T> T __shfl_xor_sync(unsigned, T value, int by) { return cpu::from_lane(value, cpu::current % 32 ^ by); }
template <class T> T __shfl_up_sync(unsigned, T value, int by) { return cpu::from_lane(value, cpu::current % 32 - by); }

inline unsigned __ballot_sync(unsigned, bool vote) {
    const unsigned long long* votes = cpu::exchange(vote);
    unsigned mask = 0;
    for (int lane = 0; lane < 32; ++lane) mask |= unsigned(votes[lane]) << lane;
    return mask;
}

// -fsanitize=alignment reports here.
extern "C" void __ubsan_handle_type_mismatch_v1(void*, void*) { cpu::fault = "an access is misaligned"; }
