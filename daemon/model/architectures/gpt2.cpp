#include "daemon/model/architectures/architectures.hpp"

namespace powerinfer {
namespace {

void record_gpt2_family(Recorder& rec, std::uint32_t first_position, std::optional<double> default_epsilon) {
  const auto norm = [&](Recorder::Value x, const std::string& name) {
    return rec.layer_norm(x, name, default_epsilon);
  };
  auto x = rec.embed_tokens();
  x = rec.add(x, rec.embed_positions(first_position));
  for (const auto layer : rec.layers()) {
    x = rec.add(x, rec.attend(rec.project_heads(norm(x, layer + "attn_norm"), layer), layer));
    const auto scores = rec.predict(x, layer);
    x = rec.add(x, rec.feed_forward(norm(x, layer + "ffn_norm"), scores, layer, Recorder::Neurons::kUngated));
  }
  rec.logits(norm(x, "output_norm"));
}

}  // namespace

void record_gpt2(Recorder& rec) { record_gpt2_family(rec, 0, std::nullopt); }

// PowerInfer's own opt files state no epsilon, and it runs them with none.
void record_opt(Recorder& rec) { record_gpt2_family(rec, 2, 0.0); }

}  // namespace powerinfer
