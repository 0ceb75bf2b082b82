#pragma once

#include "daemon/model/recorder.hpp"

namespace powerinfer {

void record_llama(Recorder& rec);
void record_bamboo(Recorder& rec);
void record_qwen2(Recorder& rec);
void record_falcon(Recorder& rec);
void record_opt(Recorder& rec);
void record_gpt2(Recorder& rec);

}  // namespace powerinfer
