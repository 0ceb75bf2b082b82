#include "daemon/model/architectures/architectures.hpp"

namespace powerinfer {

// Its fused matrices, partial rotation and LongRoPE all show in the file, and the recorder follows them.
void record_phi3(Recorder& rec) { record_llama_family(rec, Recorder::Pairs::kSplitHalves, Recorder::Neurons::kGated); }

}  // namespace powerinfer
