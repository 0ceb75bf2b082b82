#pragma once

#include "daemon/prepare/families/module_rules.hpp"
#include "daemon/prepare/families/settings.hpp"

// Each reads one family's config.json into a blueprint whose architecture is set.
namespace powerinfer::families {

void describe_llama(const CheckpointConfig& config, Blueprint& blueprint);
void describe_mistral(const CheckpointConfig& config, Blueprint& blueprint);
void describe_mixtral(const CheckpointConfig& config, Blueprint& blueprint);
void describe_minicpm(const CheckpointConfig& config, Blueprint& blueprint);
void describe_qwen(const CheckpointConfig& config, Blueprint& blueprint);
void describe_qwen_moe(const CheckpointConfig& config, Blueprint& blueprint);
void describe_gemma2(const CheckpointConfig& config, Blueprint& blueprint);
void describe_gemma3(const CheckpointConfig& config, Blueprint& blueprint);
void describe_gemma3_with_vision(const CheckpointConfig& config, Blueprint& blueprint);
void describe_phi3(const CheckpointConfig& config, Blueprint& blueprint);
void describe_gpt_oss(const CheckpointConfig& config, Blueprint& blueprint);
void describe_smallthinker(const CheckpointConfig& config, Blueprint& blueprint);
void describe_falcon(const CheckpointConfig& config, Blueprint& blueprint);
void describe_opt(const CheckpointConfig& config, Blueprint& blueprint);
void describe_gpt2(const CheckpointConfig& config, Blueprint& blueprint);

}  // namespace powerinfer::families
