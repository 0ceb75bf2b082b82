#pragma once

#include "daemon/prepare/job.hpp"
#include "daemon/prepare/source_model.hpp"
#include "daemon/store/model_draft.hpp"

namespace powerinfer {

constexpr TensorType kDefaultWeightType = TensorType::kQ8_0;

// Writes the model into the draft as one GGUF file, with its matrices in `type` wherever they suit it.
void encode_model(SourceModel model, TensorType type, ModelDraft& draft, const JobControl& control);

}  // namespace powerinfer
