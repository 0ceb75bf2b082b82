#pragma once

#include "plugins/gpu/workspace.hpp"

namespace powerinfer::gpu {

// Sets `work` to the part that follows from the batch's shape. The kernels tally the rest, which depends on what fires.
// Both count the rows that some token needs, once each, though a prompt's tiles read every row of `gate` and `up`.
void count_fixed_work(const Workspace& space, const pi_batch& batch, pi_work& work);

}  // namespace powerinfer::gpu
