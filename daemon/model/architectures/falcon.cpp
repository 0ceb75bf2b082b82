#include "daemon/model/architectures/architectures.hpp"

namespace powerinfer {

// Attention and the feed-forward network both read the layer's input.
void record_falcon(Recorder& rec) {
  const auto rotation = rec.rotation(Recorder::Pairs::kSplitHalves);
  auto x = rec.embed_tokens();
  for (const auto layer : rec.layers()) {
    // Despite the names, attn_norm feeds the network, and feeds attention only where there is no second norm.
    const auto normal = rec.layer_norm(x, layer + "attn_norm");
    const auto heads =
        rec.project_heads(rec.has(layer + "attn_norm_2") ? rec.layer_norm(x, layer + "attn_norm_2") : normal, layer);
    const auto attended = rec.add(x, rec.attend(rec.rotate(heads, rotation), layer));
    x = rec.add(attended, rec.feed_forward(normal, rec.predict(x, layer), layer, Recorder::Neurons::kUngated));
  }
  rec.logits(rec.layer_norm(x, "output_norm"));
}

}  // namespace powerinfer
