#include <cmath>

#include "daemon/model/architectures/architectures.hpp"

namespace powerinfer {

// Early files state none of the three scales, and mean those of the first MiniCPM. As in other programs, 0 means none.
void record_minicpm(Recorder& rec) {
  const auto stated = [&](const char* key, double usual) {
    const double value = rec.keys().real(key, usual);
    return value != 0 ? value : 1;
  };
  const double depth = stated("residual_scale", 1.4 / std::sqrt(rec.dimensions().layers));
  const auto rotation = rec.rotation(Recorder::Pairs::kAdjacent);
  auto x = rec.scale(rec.embed_tokens(), stated("embedding_scale", 12));
  for (const auto layer : rec.layers()) {
    const auto heads = rec.project_heads(rec.rms_norm(x, layer + "attn_norm"), layer);
    x = rec.add(x, rec.scale(rec.attend(rec.rotate(heads, rotation), layer), depth));
    const auto scores = rec.predict(x, layer);
    const auto fed = rec.feed_forward(rec.rms_norm(x, layer + "ffn_norm"), scores, layer, Recorder::Neurons::kGated);
    x = rec.add(x, rec.scale(fed, depth));
  }
  rec.logits(rec.scale(rec.rms_norm(x, "output_norm"), 1 / stated("logit_scale", rec.dimensions().width / 256.0)));
}

}  // namespace powerinfer
