// Runs a kernel on the CPU. A block's threads are coroutines that run one at a time, each until it must wait.
// So a missing barrier reads the poison that shared memory starts with, and a copy lands only when it is awaited.
#include <string.h>
#include <ucontext.h>
#include "machine.h"

enum Fault { OUTSIDE_GLOBAL = 1, OUTSIDE_SHARED = 2, MISALIGNED = 4, MISSED_BARRIER = 8, TOO_EARLY = 16, ENDS_EARLY = 32 };
constexpr int MOST_THREADS = 1024, MOST_COPIES = 1 << 12, STACK = 1 << 17, GUARD = 4096;
struct Copy { void* to; const void* from; };
struct Thread { void* place[5]; long barriers, meetings; int copies; bool done, waited; };

Index threadIdx, blockIdx, gridDim;
Pack<pair, 4> shared_memory[1 << 15];
static Thread threads[MOST_THREADS];
static Copy copies[MOST_THREADS][MOST_COPIES];
static void* scheduler[5];
static int thread_count, shared_bytes, faults, waits, any_waited;
static const char* const* blocks;  // the start and the end of each block of memory, the weights first, and then null
static pair mailboxes[2][MOST_THREADS][6];
static void (*body)(const Argument*);
static const Argument* arguments;

// Unlike swapcontext, this makes no system call.
[[gnu::noipa]] static void jump(void** to) { __builtin_longjmp(to, 1); }
[[gnu::noipa]] static void switch_to(void** from, void** to) { if (!__builtin_setjmp(from)) jump(to); }

extern "C" void __ubsan_handle_type_mismatch_v1(void*, void*) { faults |= MISALIGNED; }

bool is_global(const void* p, int bytes) {
  faults |= (size_t)p % bytes ? MISALIGNED : 0;
  for (auto block = blocks; *block; block += 2)
    if (p >= block[0] && (const char*)p + bytes <= block[1]) {
      faults |= waits && block != blocks && !threads[threadIdx.x].waited ? TOO_EARLY : 0;
      return true;
    }
  faults |= OUTSIDE_GLOBAL;
  return false;
}
static bool is_shared(const void* p) {
  const bool inside = p >= shared_memory && (const char*)p + 16 <= (const char*)shared_memory + shared_bytes;
  faults |= (inside ? 0 : OUTSIDE_SHARED) | ((size_t)p % 16 ? MISALIGNED : 0);
  return inside;
}

static void meet(long Thread::*counter, int first, int count) {
  Thread& own = threads[threadIdx.x];
  own.*counter += 1;
  for (int other = first; other < first + count; other++)
    while (threads[other].*counter < own.*counter) {
      if (threads[other].done) return void(faults |= MISSED_BARRIER);
      switch_to(own.place, scheduler);
    }
}
void __syncthreads() { meet(&Thread::barriers, 0, thread_count); }
// What each lane of the warp gave.
template <class... Words> static auto exchange(Words... words) {
  const int first = threadIdx.x / 32 * 32, turn = threads[threadIdx.x].meetings % 2;
  const pair given[] = {words...};
  memcpy(mailboxes[turn][threadIdx.x], given, sizeof given);
  meet(&Thread::meetings, first, 32);
  return mailboxes[turn] + first;
}

template <class To, class From> static To bits(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}
float to_float(half h) { return bits<_Float16>(h); }
float part_of(pair both, int which) { return to_float(both >> 16 * which); }
pair to_pair(double low, double high) { return bits<half>((_Float16)low) | (pair)bits<half>((_Float16)high) << 16; }
pair pair_fma(pair a, pair b, pair c) {
  return to_pair((double)part_of(a, 0) * part_of(b, 0) + part_of(c, 0), (double)part_of(a, 1) * part_of(b, 1) + part_of(c, 1));
}
pair pair_max(pair a, pair b) { return to_pair(fmaxf(part_of(a, 0), part_of(b, 0)), fmaxf(part_of(a, 1), part_of(b, 1))); }

void copy_async(void* to, const void* from, bool real) {
  if (is_shared(to) && (!real || is_global(from, 16)))
    copies[threadIdx.x][threads[threadIdx.x].copies++] = {to, real ? from : nullptr};
}
void await_copies() {
  for (int& left = threads[threadIdx.x].copies; left;) {
    const Copy one = copies[threadIdx.x][--left];
    one.from ? memcpy(one.to, one.from, 16) : memset(one.to, 0, 16);
  }
}
void await_earlier_launch() { any_waited = threads[threadIdx.x].waited = true; }
// The next launch may not wait, and then relies on this one having done so.
void admit_next_launch() { faults |= waits && !threads[threadIdx.x].waited ? TOO_EARLY : 0; }

// The layouts of these three are those of the PTX manual.
void load_matrix(pair (&a)[4], const half* row) {
  if (!is_shared(row)) row = (half*)shared_memory;
  const int lane = threadIdx.x % 32;
  auto rows = exchange(pair(row - (half*)shared_memory));
  for (int i = 0; i < 4; i++) memcpy(a + i, (half*)shared_memory + rows[8 * i + lane / 4][0] + lane % 4 * 2, 4);
}
pair transposed(pair a) {
  const int row = threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2;
  auto lanes = exchange(a);
  auto at = [&](int y) { return lanes[4 * y + row / 2][0] >> row % 2 * 16 & 0xffff; };
  return at(column) | at(column + 1) << 16;
}
void multiply_add(float (&sum)[4], const pair (&a)[4], pair b0, pair b1) {
  const int row = threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2;
  auto lanes = exchange(a[0], a[1], a[2], a[3], b0, b1);
  for (int i = 0; i < 4; i++)
    for (int k = 0; k < 16; k++)
      sum[i] += part_of(lanes[4 * row + k % 8 / 2][i / 2 + k / 8 * 2], k % 2) * part_of(lanes[4 * (column + i % 2) + k % 8 / 2][4 + k / 8], k % 2);
}
float from_lane(float value, int flipped) { return bits<float>(exchange(bits<pair>(value))[threadIdx.x % 32 ^ flipped][0]); }

void start_barrier(Barrier* barrier, int arrivals) { *barrier = {(short)arrivals, (short)arrivals, 0}; }
void arrive(Barrier* barrier) { if (!--barrier->missing) barrier->missing = barrier->arrivals, barrier->round++; }
void await_round(Barrier* barrier, int round) {
  for (int turns = 0; barrier->round % 2 == round % 2 && !(faults & MISSED_BARRIER); turns++) {
    faults |= turns > 1 << 16 ? MISSED_BARRIER : 0;
    switch_to(threads[threadIdx.x].place, scheduler);
  }
}
void copy_bulk(void* to, const void* from, int bytes, Barrier* barrier) {
  for (int at = 0; at < bytes; at += 16)
    if (is_shared((char*)to + at) && is_global((char*)from + at, 16)) memcpy((char*)to + at, (char*)from + at, 16);
  arrive(barrier);
}
// A product reads its weights only when it is awaited, so a slot that is filled again too early spoils it.
struct Product { int outputs; float* sum; float rows[2][16]; const _Float16* weights; long batch; };
static struct { Product queue[64]; long first, end, batches; } products[MOST_THREADS];
void start_product(int outputs, float* sum, const pair (&a)[4], unsigned start) {
  auto& own = products[threadIdx.x];
  Product& one = own.queue[own.end++ % 64] = {outputs, sum, {}, (_Float16*)(shared_memory + start), own.batches};
  auto lanes = exchange(a[0], a[1], a[2], a[3]) + threadIdx.x % 32 / 4 * 4;
  for (int i = 0; i < 32; i++) one.rows[i / 16][i % 16] = part_of(lanes[i % 8 / 2][i / 16 + i % 16 / 8 * 2], i % 2);
}
void end_products() { products[threadIdx.x].batches++; }
void finish_products(int left) {
  for (auto& own = products[threadIdx.x]; own.first < own.end && own.queue[own.first % 64].batch < own.batches - left;) {
    const Product& one = own.queue[own.first++ % 64];
    for (int i = 0; i < one.outputs / 4; i++) {
      const _Float16* weights = one.weights + i / 2 * 512 + (threadIdx.x % 4 * 2 + i % 2) * 8;
      float upper = 0, lower = 0;
      for (int k = 0; k < 16; k++) upper += one.rows[0][k] * (float)weights[k / 8 * 64 + k % 8], lower += one.rows[1][k] * (float)weights[k / 8 * 64 + k % 8];
      one.sum[i / 2 * 4 + i % 2] += upper, one.sum[i / 2 * 4 + 2 + i % 2] += lower;
    }
  }
  exchange(0u);  // the whole warp waits
}

static void live() {
  for (Thread& own = threads[threadIdx.x];; own.done = true) {
    switch_to(own.place, scheduler);
    body(arguments);
  }
}
[[gnu::noipa]] static void start(ucontext_t* context) { if (!__builtin_setjmp(scheduler)) setcontext(context); }
[[gnu::constructor]] static void start_threads() {
  static char stacks[MOST_THREADS][STACK];
  for (threadIdx.x = 0; threadIdx.x < MOST_THREADS; threadIdx.x++) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stacks[threadIdx.x], 0, STACK}, context.uc_link = nullptr;
    makecontext(&context, live, 0);
    start(&context);
  }
}

static void run_block(bool backwards) {
  memset(shared_memory, 0xff, shared_bytes + GUARD);
  for (int at = 0; at < thread_count; at++) {
    Thread& one = threads[at];
    one.barriers = one.meetings = one.copies = one.done = one.waited = 0;
  }
  for (int left = thread_count; left;)
    for (int warp = 0; warp < thread_count; warp += 32)
      for (bool meeting = true; meeting;) {  // a warp goes on to its next barrier before another starts
        meeting = false;
        for (int at = warp; at < warp + 32; at++) {
          Thread& one = threads[threadIdx.x = backwards ? thread_count - 1 - at : at];
          const long before = one.meetings;
          if (!one.done) switch_to(scheduler, one.place), left -= one.done;
          meeting |= one.meetings != before;
        }
      }
  for (int at = 0; at < GUARD; at++) faults |= ((unsigned char*)shared_memory)[shared_bytes + at] != 0xff ? OUTSIDE_SHARED : 0;
}

// `shape` has the grid, the threads, the shared bytes, whether the launch must wait, and whether to go backwards.
extern "C" int launch(decltype(body) kernel, const int* shape, const Argument* args, const char* const* memory) {
  gridDim = {(unsigned)shape[0], (unsigned)shape[1], (unsigned)shape[2]};
  thread_count = shape[3], shared_bytes = shape[4], waits = shape[5];
  body = kernel, arguments = args, blocks = memory, faults = any_waited = 0;
  for (unsigned turn = 0, count = gridDim.x * gridDim.y * gridDim.z; turn < count; turn++) {
    const unsigned at = shape[6] ? count - 1 - turn : turn;
    blockIdx = {at % gridDim.x, at / gridDim.x % gridDim.y, at / gridDim.x / gridDim.y};
    run_block((at + shape[6]) % 2);
  }
  return faults | (any_waited ? 0 : ENDS_EARLY);
}
