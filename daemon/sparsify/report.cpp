#include "daemon/sparsify/report.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "daemon/engine/engine.hpp"

namespace powerinfer::sparsify {
namespace {

double matrix_bytes(const Graph& graph, pi_op_kind kind) {
  double sum = 0;
  for (const pi_op& op : graph.ops) {
    if (op.kind != kind) continue;
    for (const pi_id id : tensors_of(op)) sum += graph.tensors[id].rows > 1 ? bytes_in(graph.tensors[id]) : 0;
  }
  return sum;
}

Json dense_and_sparse(Json dense, Json sparse) {
  return Json::Object{{"dense", std::move(dense)}, {"sparse", std::move(sparse)}};
}
Json whole(double bytes) { return std::llround(bytes); }

Json quality_entry(const Difference& difference) {
  const double tokens = difference.tokens;
  return Json::Object{{"tokens", whole(tokens)},
                      {"perplexity", dense_and_sparse(std::exp(difference.reference_surprise / tokens),
                                                      std::exp(difference.surprise / tokens))},
                      {"kl_divergence", difference.mean_divergence()},
                      {"top1_agreement", difference.agreements / tokens}};
}

Json layer_entry(const Choice& choice, const LayerCounts& counts) {
  const Predictor* predictor = choice.predictor.get();
  return Json::Object{{"predictor", predictor != nullptr ? Json(predictor->kind) : Json()},
                      {"predictor_bytes", whole(predictor != nullptr ? predictor->bytes() : 0)},
                      {"fires", choice.fires},
                      {"computed", choice.computed},
                      {"recall", predictor != nullptr ? Json(counts.recall()) : Json()},
                      {"bytes", whole(choice.bytes)}};
}

// By the median step, which a busy moment does not move.
double decode_speed(const Workbench& bench, const Graph& graph, Skipping skipping, std::span<const Token> tokens) {
  using Clock = std::chrono::steady_clock;
  constexpr std::size_t kLeastSteps = 7, kMostSteps = 64;
  constexpr std::chrono::seconds kEnough(2);
  Engine engine(graph, bench.host, 1, Backing::kMappedFile);
  Sequence sequence(engine.pages());
  std::vector<float> logits(graph.dimensions.vocabulary);
  std::vector<Clock::duration> steps;
  Clock::duration spent{};
  engine.measure_next_step();
  for (const Token& token : tokens.first(std::min(tokens.size(), kMostSteps))) {
    if (steps.size() >= kLeastSteps && spent - steps.front() > kEnough) break;
    stop_if_cancelled(bench.control);
    const Chunk chunk{sequence, {&token, 1}, Logits::kLast};
    const Clock::time_point start = Clock::now();
    engine.step({&chunk, 1}, logits, skipping);
    spent += steps.emplace_back(Clock::now() - start);
  }
  std::ranges::sort(steps);
  return 1 / std::chrono::duration<double>(steps[steps.size() / 2]).count();
}

}  // namespace

double network_bytes(const Graph& graph) { return matrix_bytes(graph, PI_FEED_FORWARD); }

Json make_report(const Graph& dense, const Corpus& corpus, const Verdict& verdict, std::optional<double> max_loss) {
  const double others = matrix_bytes(dense, PI_PROJECT), before = network_bytes(dense),
               after = bytes_of_plan(verdict.plan);
  Json::Array texts, layers;
  for (std::size_t kind = 0; kind < corpus.check.kinds.size(); ++kind)
    texts.emplace_back(quality_entry(verdict.from_dense[kind])).set("kind", corpus.check.kinds[kind]);
  for (std::size_t layer = 0; layer < verdict.plan.size(); ++layer)
    layers.push_back(layer_entry(verdict.plan[layer], verdict.counts[layer]));
  return quality_entry(overall(verdict.from_dense))
      .set("max_loss", max_loss ? Json(*max_loss) : Json())
      .set("fitted_tokens", corpus.fit.rows())
      .set("feed_forward_bytes", dense_and_sparse(whole(before), whole(after)))
      .set("bytes_per_token", dense_and_sparse(whole(others + before), whole(others + after)))
      .set("texts", std::move(texts))
      .set("layers", std::move(layers));
}

Json measure_speeds(const Workbench& bench, const Graph& dense, const std::filesystem::path& written,
                    const Texts& texts) {
  if (bench.control.progress) bench.control.progress({"measuring its speed"});
  const std::vector<Token>& tokens = texts.windows.front().tokens;
  const double before = decode_speed(bench, dense, Skipping::kNothing, tokens);
  bench.release_pages();
  const MappedFile file(written);
  file.page_in([&] { return bench.control.cancelled && bench.control.cancelled(); });
  return dense_and_sparse(before,
                          decode_speed(bench, record_graph(parse_gguf(file.bytes())), Skipping::kIdleNeurons, tokens));
}

}  // namespace powerinfer::sparsify
