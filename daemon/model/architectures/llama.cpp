#include "daemon/model/architectures/architectures.hpp"

namespace powerinfer {
namespace {

void record_llama_family(Recorder& rec, Recorder::Pairs pairs, Recorder::Neurons neurons) {
  auto x = rec.embed_tokens();
  for (const std::string& layer : rec.layers()) {
    const auto heads = rec.project_heads(rec.rms_norm(x, layer + "attn_norm"), layer);
    x = rec.add(x, rec.attend(rec.rotate(heads, pairs), layer));
    // The predictor takes the residual stream, not the normalised input.
    const auto scores = rec.predict(x, layer);
    x = rec.add(x, rec.feed_forward(rec.rms_norm(x, layer + "ffn_norm"), scores, layer, neurons));
  }
  rec.logits(rec.rms_norm(x, "output_norm"));
}

}  // namespace

void record_llama(Recorder& rec) { record_llama_family(rec, Recorder::Pairs::kAdjacent, Recorder::Neurons::kGated); }

void record_bamboo(Recorder& rec) {
  record_llama_family(rec, Recorder::Pairs::kAdjacent, Recorder::Neurons::kGatedTwice);
}

void record_qwen2(Recorder& rec) { record_llama_family(rec, Recorder::Pairs::kSplitHalves, Recorder::Neurons::kGated); }

}  // namespace powerinfer
