#include <algorithm>

#include "daemon/model/architectures/architectures.hpp"

namespace powerinfer {

void record_smallthinker(Recorder& rec) {
  const auto windows = read_windows(rec.keys(), {.period = 4, .full_first = true});
  const bool has_windows = std::ranges::max(windows) != 0;
  const auto stated_rotations = read_layer_flags(rec.keys(), "attention.rope_pattern");
  const auto rotation = rec.rotation(Recorder::Pairs::kSplitHalves);
  auto x = rec.embed_tokens();
  for (const auto layer : rec.layers()) {
    // The router reads the layer's input, so the experts are known before attention starts.
    const auto scores = rec.route(x, layer);
    const std::uint32_t window = windows[layer.number];
    auto heads = rec.project_heads(rec.rms_norm(x, layer + "attn_norm"), layer);
    // Among layers with windows, one that sees everything has no positions.
    const bool rotates = stated_rotations ? (*stated_rotations)[layer.number] : window != 0 || !has_windows;
    if (rotates) heads = rec.rotate(heads, rotation);
    x = rec.add(x, rec.attend(heads, layer, {.window = window}));
    x = rec.add(x, rec.experts(rec.rms_norm(x, layer + "ffn_norm"), scores, layer, PI_SOFTMAX_OF_CHOSEN));
  }
  rec.logits(rec.rms_norm(x, "output_norm"));
}

}  // namespace powerinfer
