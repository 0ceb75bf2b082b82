#include "daemon/model/architectures/architectures.hpp"

namespace powerinfer {
namespace {

// `network` gives what a layer adds to the residual stream after attention.
template <class Network>
void record_qwen_family(Recorder& rec, bool normal_heads, Network network) {
  const auto windows = read_windows(rec.keys());
  const auto rotation = rec.rotation(Recorder::Pairs::kSplitHalves);
  auto x = rec.embed_tokens();
  for (const auto layer : rec.layers()) {
    auto heads = rec.project_heads(rec.rms_norm(x, layer + "attn_norm"), layer);
    if (normal_heads) heads = rec.normalize_heads(heads, layer);
    x = rec.add(x, rec.attend(rec.rotate(heads, rotation), layer, {.window = windows[layer.number]}));
    x = rec.add(x, network(x, layer));
  }
  rec.logits(rec.rms_norm(x, "output_norm"));
}

}  // namespace

void record_qwen2(Recorder& rec) { record_llama_family(rec, Recorder::Pairs::kSplitHalves, Recorder::Neurons::kGated); }

void record_qwen3(Recorder& rec) {
  record_qwen_family(rec, true, [&](Recorder::Value x, Recorder::Layer layer) {
    const auto scores = rec.predict(x, layer);
    return rec.feed_forward(rec.rms_norm(x, layer + "ffn_norm"), scores, layer, Recorder::Neurons::kGated);
  });
}

void record_qwen2_moe(Recorder& rec) {
  record_qwen_family(rec, false, [&](Recorder::Value x, Recorder::Layer layer) {
    const auto normal = rec.rms_norm(x, layer + "ffn_norm");
    const auto chosen = rec.experts(normal, rec.route(normal, layer), layer, PI_SOFTMAX_OF_ALL);
    return rec.add(chosen, rec.shared_expert(normal, layer));
  });
}

void record_qwen3_moe(Recorder& rec) {
  record_qwen_family(rec, true, [&](Recorder::Value x, Recorder::Layer layer) {
    const auto normal = rec.rms_norm(x, layer + "ffn_norm");
    return rec.experts(normal, rec.route(normal, layer), layer, PI_SOFTMAX_OF_CHOSEN);
  });
}

}  // namespace powerinfer
