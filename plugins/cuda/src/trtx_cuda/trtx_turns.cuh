// Lets a kernel that is the whole body of a loop take many turns in one launch.
#include "trtx_plan.cuh"

namespace trtx {

// `turn(taken)` computes one turn, after so many in this launch. `meet()` is a barrier of all threads that call this,
// behind which they see each other's writes. The last turn of a launch is ended by moves.cu, as any other loop's is.
template <class Turn, class Meet>
__device__ __forceinline__ void take_turns(const Plan& plan, const volatile int* status, Turn turn, Meet meet) {
  Int turns = plan.turns ? *(volatile Int*)plan.turns : 0;
#pragma unroll 1
  for (int taken = 0;; ++taken) {
    turn(taken);
    if (!plan.turns || ++turns >= plan.most_turns || is_time_to_look(turns)) return;
    meet();
    if (!*(const volatile bool*)plan.condition | *status) return;
    if (!blockIdx.x) {
      move_all(plan, threadIdx.x, blockDim.x);
      if (!threadIdx.x) *plan.turns = turns;
    }
    meet();
  }
}

}  // namespace trtx
