#include <cmath>

#include "daemon/model/architectures/architectures.hpp"

namespace powerinfer {
namespace {

struct GemmaVersion {
  UsualWindows windows;
  RotaryOptions rotary_in_windows;
  // Files state no scale of queries. The 27B model has its own, and is known by its depth.
  std::uint32_t layers_of_27b = 0;
  bool normal_heads = false;
  double attention_cap = 0;
  double logits_cap = 0;
};

// The 1 that Gemma adds to each norm's weight is already in the file.
void record_gemma(Recorder& rec, const GemmaVersion& version) {
  const Dimensions& sizes = rec.dimensions();
  const auto windows = read_windows(rec.keys(), version.windows);
  const auto global = rec.rotation(Recorder::Pairs::kSplitHalves);
  const auto local = rec.rotation(Recorder::Pairs::kSplitHalves, version.rotary_in_windows);
  Recorder::Attention attention{.scale_by = sizes.layers == version.layers_of_27b ? sizes.width / sizes.heads : 0,
                                .soft_cap = version.attention_cap};
  auto x = rec.scale(rec.embed_tokens(), std::sqrt(sizes.width));
  for (const auto layer : rec.layers()) {
    attention.window = windows[layer.number];
    auto heads = rec.project_heads(rec.rms_norm(x, layer + "attn_norm"), layer);
    if (version.normal_heads) heads = rec.normalize_heads(heads, layer);
    const auto attended = rec.attend(rec.rotate(heads, attention.window != 0 ? local : global), layer, attention);
    x = rec.add(x, rec.rms_norm(attended, layer + "post_attention_norm"));
    const auto scores = rec.predict(x, layer);
    const auto fed = rec.feed_forward(rec.rms_norm(x, layer + "ffn_norm"), scores, layer, Recorder::Neurons::kGated);
    x = rec.add(x, rec.rms_norm(fed, layer + "post_ffw_norm"));
  }
  rec.logits(rec.rms_norm(x, "output_norm"), version.logits_cap);
}

}  // namespace

void record_gemma2(Recorder& rec) {
  const ArchitectureKeys& keys = rec.keys();
  record_gemma(rec, {.windows = {.size = 4096, .period = 2},
                     .rotary_in_windows = {.base = keys.real("rope.freq_base_swa", keys.real("rope.freq_base", 10000))},
                     .layers_of_27b = 46,
                     .attention_cap = keys.real("attn_logit_softcapping", 50),
                     .logits_cap = keys.real("final_logit_softcapping", 30)});
}

void record_gemma3(Recorder& rec) {
  const ArchitectureKeys& keys = rec.keys();
  // The usual default would be wrong.
  keys.real("rope.freq_base");
  record_gemma(rec, {.windows = {.period = 6},
                     .rotary_in_windows = {.base = keys.real("rope.freq_base_swa", 10000), .scaled = false},
                     .layers_of_27b = 62,
                     .normal_heads = true,
                     .logits_cap = keys.real("final_logit_softcapping", 0)});
}

}  // namespace powerinfer
