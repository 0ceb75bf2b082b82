#include "daemon/model/architectures/architectures.hpp"

namespace powerinfer {

void record_gpt_oss(Recorder& rec) {
  constexpr float kLimit = 7;
  const auto windows = read_windows(rec.keys(), {.size = 128, .period = 2});
  const auto rotation = rec.rotation(Recorder::Pairs::kSplitHalves, {.whole_pairs = false});
  auto x = rec.embed_tokens();
  for (const auto layer : rec.layers()) {
    const auto heads = rec.rotate(rec.project_heads(rec.rms_norm(x, layer + "attn_norm"), layer), rotation);
    x = rec.add(x, rec.attend(heads, layer, {.window = windows[layer.number], .sinks = true}));
    const auto normal = rec.rms_norm(x, layer + "post_attention_norm");
    x = rec.add(x, rec.experts(normal, rec.route(normal, layer), layer, PI_SOFTMAX_OF_CHOSEN, kLimit));
  }
  rec.logits(rec.rms_norm(x, "output_norm"));
}

}  // namespace powerinfer
