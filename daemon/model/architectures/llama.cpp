#include "daemon/model/architectures/architectures.hpp"

namespace powerinfer {

void record_llama_family(Recorder& rec, Recorder::Pairs pairs, Recorder::Neurons neurons) {
  const auto windows = read_windows(rec.keys());
  const auto rotation = rec.rotation(pairs);
  auto x = rec.embed_tokens();
  for (const auto layer : rec.layers()) {
    const auto heads = rec.project_heads(rec.rms_norm(x, layer + "attn_norm"), layer);
    x = rec.add(x, rec.attend(rec.rotate(heads, rotation), layer, {.window = windows[layer.number]}));
    // The predictor takes the residual stream, not the normalised input.
    const auto scores = rec.predict(x, layer);
    const auto normal = rec.rms_norm(x, layer + "ffn_norm");
    x = rec.add(x, rec.dimensions().experts != 0
                       ? rec.experts(normal, rec.route(normal, layer), layer, PI_SOFTMAX_OF_CHOSEN)
                       : rec.feed_forward(normal, scores, layer, neurons));
  }
  rec.logits(rec.rms_norm(x, "output_norm"));
}

// Files of Mistral and Mixtral have this name too.
void record_llama(Recorder& rec) { record_llama_family(rec, Recorder::Pairs::kAdjacent, Recorder::Neurons::kGated); }

void record_bamboo(Recorder& rec) {
  record_llama_family(rec, Recorder::Pairs::kAdjacent, Recorder::Neurons::kGatedTwice);
}

}  // namespace powerinfer
