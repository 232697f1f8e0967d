// Between the steps of a loop or a branch, tensors are moved, and a conditional node is told what to do.
#include "trtx_plan.cuh"
using namespace trtx;

extern "C" __device__ void cudaGraphSetConditional(unsigned long long handle, unsigned value);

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
    if (goes_on && (turns >= plan.most_turns || (is_time_to_look(turns) && *plan.stop))) {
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
  const unsigned threads = gridDim.x * blockDim.x, thread = blockIdx.x * blockDim.x + threadIdx.x;
  move_all(plan, thread, threads);
  if (plan.handle && thread >= threads - 32) decide(plan, threadIdx.x % 32);
}
