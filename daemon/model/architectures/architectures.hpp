#pragma once

#include "daemon/model/layer_patterns.hpp"
#include "daemon/model/recorder.hpp"

namespace powerinfer {

// Llama's layers, for those that differ from it only in these two ways and in their keys.
void record_llama_family(Recorder& rec, Recorder::Pairs pairs, Recorder::Neurons neurons);

void record_llama(Recorder& rec);
void record_bamboo(Recorder& rec);
void record_falcon(Recorder& rec);
void record_opt(Recorder& rec);
void record_gpt2(Recorder& rec);
void record_qwen2(Recorder& rec);
void record_qwen3(Recorder& rec);
void record_qwen2_moe(Recorder& rec);
void record_qwen3_moe(Recorder& rec);
void record_gemma2(Recorder& rec);
void record_gemma3(Recorder& rec);
void record_phi3(Recorder& rec);
void record_minicpm(Recorder& rec);
void record_gpt_oss(Recorder& rec);
void record_smallthinker(Recorder& rec);

}  // namespace powerinfer
