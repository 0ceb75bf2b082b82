#include "daemon/sparsify/sparsify.hpp"

#include <cmath>
#include <cstring>

#include "daemon/sparsify/prepared_file.hpp"
#include "daemon/sparsify/published_files.hpp"
#include "daemon/sparsify/report.hpp"
#include "daemon/sparsify/study.hpp"
#include "protocol/error.hpp"

namespace powerinfer {
namespace sparsify {
namespace {

// Of the networks' bytes. Picking rows costs about what saving the rest would gain.
constexpr double kMostWorthwhileShare = 0.9;

Graph record_source(const SourceModel& model, const InputPath& path) {
  try {
    return record_graph({model.sparse, model.metadata, {model.tensors.begin(), model.tensors.end()}, model.prepared});
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", path.string(), error.what());
  }
}

// A file of another program's states no activation, and ReluFalcon has its ReLU only in its own code.
std::string activation_under_predictors(const SourceModel& model, const Graph& graph, const JobControl& control) {
  if (graph.activation.find("relu") != std::string::npos) return graph.activation;
  if (model.metadata.contains("powerinfer.activation") && graph.architecture != "falcon") {
    fail(ErrorKind::kInvalidParams, "this model's activation is {}, and predictors are for ReLU; use --max-loss alone",
         graph.activation);
  }
  send_warning(control, fmt::format("as it has predictors, the model is taken to use ReLU, not {}", graph.activation));
  return "relu";
}

// Neurons are reordered and picked matrix by matrix, so a gate that is the first half of `up` becomes a tensor.
void split_fused_gates(SourceModel& model, const Dimensions& dimensions) {
  std::vector<SourceTensor> gates;
  for (SourceTensor& up : model.tensors) {
    const std::size_t role = up.name.find(".ffn_up.");
    if (role == std::string::npos) continue;
    const std::size_t axis = up.name.ends_with(".bias") ? 0 : 1;
    if ((axis == 0 ? up.columns() : up.rows()) != std::uint64_t{2} * dimensions.neurons) continue;
    up.shape.resize(axis + 1);
    up.shape[axis] = dimensions.neurons;
    SourceTensor& gate = gates.emplace_back(up);
    gate.name.replace(role, std::strlen(".ffn_up"), ".ffn_gate");
    gate.data = up.data.first(up.data.size() / 2);
    up.data = up.data.last(up.data.size() / 2);
  }
  model.tensors.insert(model.tensors.end(), gates.begin(), gates.end());
}

void complete_source(PrepareJob& job, const SparsifyRequest& request, const Graph& graph, const JobControl& control) {
  SourceModel& model = job.model;
  const bool joins = !std::holds_alternative<std::monostate>(request.predictors);
  model.metadata.set_string("powerinfer.activation",
                            joins ? activation_under_predictors(model, graph, control) : graph.activation);
  remove_prepared_parts(model);
  split_fused_gates(model, graph.dimensions);
  if (const auto* repository = std::get_if<PullRequest>(&request.predictors)) {
    download_predictors(*repository, graph.dimensions.layers, *job.draft, control);
    join_predictors(job.draft->downloads(), graph.dimensions, model);
  } else if (joins) {
    join_predictors(std::get<InputPath>(request.predictors), graph.dimensions, model);
  }
}

Verdict keep_published(const Verifier& verifier, std::span<const LayerStudy> layers, const JobControl& control) {
  constexpr double kLeastLead = 0.1;  // of a predictor's recall over that of selecting at random
  Verdict verdict = verifier.measure(spend(layers, 0), layers);
  double recall = 0, computed = 0;
  for (std::size_t layer = 0; layer < layers.size(); ++layer) {
    recall += verdict.counts[layer].recall() / static_cast<double>(layers.size());
    computed += verdict.plan[layer].computed / static_cast<double>(layers.size());
  }
  if (recall - computed < kLeastLead * (1 - computed)) {
    send_warning(control,
                 fmt::format("the predictors select {:.0f}% of the neurons and find {:.0f}% of those that fire, "
                             "which is chance; use this model's own, or fit new ones with --max-loss",
                             100 * computed, 100 * recall));
  }
  return verdict;
}

Verdict spend_budget(const Workbench& bench, const WorkingModel& model, const Corpus& corpus, const Verifier& verifier,
                     std::vector<LayerStudy>& layers, double max_loss) {
  measure_sensitivities(bench, model, corpus.fit, layers);
  const double dense_bytes = network_bytes(model.dense());
  double bytes = dense_bytes;
  if (auto verdict = verifier.search(layers, kMostWorthwhileShare * dense_bytes, bytes)) return std::move(*verdict);
  fail(ErrorKind::kInvalidParams,
       "there is nothing worth gaining, so nothing was written: within a loss of {}%, the feed-forward networks would "
       "still read {} of their bytes; use the model dense, or raise --max-loss",
       max_loss,
       bytes > kMostWorthwhileShare * dense_bytes ? fmt::format("{:.0f}%", 100 * bytes / dense_bytes) : "all");
}

SparseModel run_job(PrepareJob& job, const SparsifyRequest& request, const Device& host, const JobControl& control) {
  const Graph source = record_source(job.model, request.source);
  if (source.dimensions.experts != 0) {
    fail(ErrorKind::kInvalidParams,
         "{} is a mixture of experts, whose router already skips most weights at no loss; leave out --max-loss and "
         "--predictor, and use --type to make it smaller",
         request.source.string());
  }
  const bool has_published = (job.model.sparse && !job.model.prepared) || request.predictors.index() != 0;
  if (!request.max_loss && !has_published) {
    fail(ErrorKind::kInvalidParams, "{} has no published predictors to profile; add --max-loss",
         request.source.string());
  }
  const Corpus corpus = make_corpus(job.model.metadata, source.dimensions.context, request.text, control);
  complete_source(job, request, source, control);
  Scratch scratch(job.draft->scratch_file());
  const Workbench bench{host, control, job.model, scratch};
  WorkingModel model(bench, request.type);
  const Verifier verifier(bench, model, corpus.check,
                          request.max_loss ? std::optional(std::log1p(*request.max_loss / 100)) : std::nullopt);
  if (request.max_loss && verifier.room() <= 0) {
    fail(ErrorKind::kInvalidParams,
         "there is nothing worth gaining, so nothing was written: rounding ffn_down into a row for each neuron takes "
         "all of the {}%; use the model dense, raise --max-loss, or prepare it in F16",
         *request.max_loss);
  }
  std::vector<LayerStudy> layers =
      study_layers(bench, model, corpus.fit, request.max_loss ? Freedom::kAnyChoice : Freedom::kAsPublished);
  const Verdict verdict = request.max_loss ? spend_budget(bench, model, corpus, verifier, layers, *request.max_loss)
                                           : keep_published(verifier, layers, control);
  Json report = make_report(model.dense(), corpus, verdict, request.max_loss);
  const auto path = write_prepared_file(bench, model, layers, verdict, report, *job.draft);
  report.set("tokens_per_second", measure_speeds(bench, model.dense(), path, corpus.check));
  return {job.draft->publish(), std::move(report)};
}

}  // namespace
}  // namespace sparsify

SparseModel sparsify_model(ModelStore& store, const SparsifyRequest& request, const Device& host,
                           const JobControl& control) {
  PrepareJob job =
      open_prepare_job(store, request, request.type ? type_name(*request.type) + "-sparse" : "sparse", control);
  try {
    return sparsify::run_job(job, request, host, control);
  } catch (...) {
    job.draft->discard_downloads();
    throw;
  }
}

}  // namespace powerinfer
