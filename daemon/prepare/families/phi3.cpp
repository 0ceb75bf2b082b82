#include "daemon/prepare/families/families.hpp"

namespace powerinfer::families {

void describe_phi3(const CheckpointConfig& given, Blueprint& blueprint) {
  const CheckpointConfig config = given.with_defaults(
      R"({"max_position_embeddings": 4096, "original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5})");
  const ModelSizes sizes = describe_decoder(config, blueprint);
  record_activation(config, "hidden_act", "silu", blueprint);
  record_unusual_windows(config, std::vector(sizes.layers, true), sizes, blueprint);
  const std::uint64_t width = blueprint.width;
  for (const ModuleRules& layer : ModuleRules{blueprint}.decoder(sizes)) {
    layer.rms_norm("input_layernorm", "attn_norm");
    layer.linear("self_attn.qkv_proj", "attn_qkv", width, sizes.query_rows() + 2 * sizes.key_rows());
    layer.linear("self_attn.o_proj", "attn_output", sizes.query_rows(), width);
    layer.rms_norm("post_attention_layernorm", "ffn_norm");
    layer.linear("mlp.gate_up_proj", "ffn_up", width, std::uint64_t{2} * sizes.neurons);
    layer.linear("mlp.down_proj", "ffn_down", sizes.neurons, width);
  }
}

}  // namespace powerinfer::families
