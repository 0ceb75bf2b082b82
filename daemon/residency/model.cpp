#include "daemon/residency/model.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "daemon/store/split_files.hpp"
#include "protocol/error.hpp"

namespace powerinfer {
namespace {

// A file that changed explains whatever else went wrong.
template <class Read>
auto naming_file(const ModelFile& model, const Read& read) {
  try {
    return read();
  } catch (const Error& error) {
    model.require_unchanged();
    fail(error.kind(), "{}: {}", model.parts.front().path().string(), error.what());
  }
}

}  // namespace

ModelIdentity ModelIdentity::of(const InputPath& path) {
  const auto split = SplitName::parse(path.name().filename().string());
  ModelIdentity identity;
  for (int number = 1; number <= (split ? split->count : 1); ++number) {
    const std::optional<FileIdentity> part = FileIdentity::of(split ? path.beside(split->part(number)) : path);
    if (!part) return {};
    identity.parts.push_back(*part);
  }
  return identity;
}

std::uint64_t ModelIdentity::bytes() const {
  std::uint64_t total = 0;
  for (const FileIdentity& part : parts) total += part.size;
  return total;
}

ModelFile::ModelFile(const InputPath& path)
    : gguf(open_parts(path, parts)),
      tokenizer(naming_file(*this, [this] { return Tokenizer(gguf.metadata); })),
      chat(naming_file(*this, [this] { return ChatFormat(gguf.metadata, tokenizer); })),
      infill(naming_file(*this, [this] { return InfillFormat(gguf.metadata, tokenizer); })) {
  require_unchanged();
}

ModelIdentity ModelFile::identity() const {
  ModelIdentity all;
  for (const MappedFile& part : parts) all.parts.push_back(part.identity());
  return all;
}

std::uint64_t ModelFile::bytes() const {
  std::uint64_t total = 0;
  for (const MappedFile& part : parts) total += part.bytes().size();
  return total;
}

void ModelFile::require_unchanged() const {
  for (const MappedFile& part : parts) part.require_unchanged();
}

bool ModelFile::changed() const { return std::ranges::any_of(parts, &MappedFile::changed); }

Graph ModelFile::record(const PlacementOptions& options) const {
  return naming_file(*this, [&] {
    Graph graph = record_graph(gguf, options.context);
    const std::uint32_t block = layout_of(TensorType::kQ8_0).block_values;
    if (options.quantized_cache && graph.dimensions.head_size % block != 0) {
      fail(ErrorKind::kUnsupportedModel,
           "its heads have {} values, but cache_type q8_0 needs a multiple of {}; set cache_type = \"f16\" in "
           "powerinferd.toml, for this model or for all",
           graph.dimensions.head_size, block);
    }
    graph.dimensions.quantized_cache = options.quantized_cache;
    return graph;
  });
}

Model::Model(std::string name, std::shared_ptr<const ModelFile> source, Graph graph, const Device& host,
             const PlacementOptions& options, const Profile& profile, const std::function<bool()>& cancelled)
    : name_(std::move(name)),
      source_(std::move(source)),
      graph_(std::move(graph)),
      context_(options.context),
      most_device_bytes_(options.most_device_bytes),
      reproducible_(options.reproducible),
      engine_(graph_, host, options, profile, Backing::kMappedFile) {
  for (const MappedFile& part : source_->parts) part.page_in(cancelled);
}

bool Model::is_batch_invariant() {
  return reproducible_ || (engine().device() == nullptr && !engine().host().is_integrated());
}

void Model::enter(Grant grant) {
  const auto held = hold();
  naming_file(*source_, [&] { engine_.enter(std::move(grant)); });
}

void Model::enter_host() {
  const auto held = hold();
  naming_file(*source_, [&] { engine_.enter_host(); });
}

void Model::leave_device() {
  const auto held = hold();
  engine_.leave();
}

void Model::tidy() {
  naming_file(*source_, [&] { engine_.tidy(); });
}

void Model::adjust_margins() {
  if (has_fixed_margins()) return;
  for (const MarginChange& change : engine().adjust_margins()) {
    spdlog::info("{}: layer {} had a recall of {:.1f}% where {:.1f}% was verified, so its margin is {} to step {}",
                 name_, change.layer, 100 * change.recall, 100 * change.expected,
                 change.is_wider ? "widened" : "narrowed", change.steps);
  }
}

void Model::check_logits(std::span<const float> logits) const {
  naming_file(*source_, [&] { require_finite_logits(logits); });
}

StepWork Model::step(std::span<const Chunk> chunks, std::span<float> logits, Pass pass) {
  const StepWork work = naming_file(*source_, [&] { return engine_.step(chunks, logits, pass); });
  source_->require_unchanged();
  return work;
}

}  // namespace powerinfer
