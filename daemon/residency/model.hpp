#pragma once

#include <atomic>
#include <deque>
#include <memory>

#include "daemon/placement/placed_engine.hpp"
#include "daemon/store/mapped_file.hpp"
#include "daemon/text/chat/chat_format.hpp"
#include "daemon/text/infill.hpp"

namespace powerinfer {

// Of every part, or one who has only the first would get the others, or could put their own in their place.
struct ModelIdentity {
  std::vector<FileIdentity> parts;  // none if one is missing

  static ModelIdentity of(const InputPath& path);
  std::uint64_t bytes() const;
  explicit operator bool() const { return !parts.empty(); }
  bool operator==(const ModelIdentity&) const = default;
};

// A model file with its text handling, of which no weight has been read. Errors name the file.
struct ModelFile {
  explicit ModelFile(const InputPath& path);

  ModelIdentity identity() const;
  std::uint64_t bytes() const;
  void require_unchanged() const;
  // Whether a part was written to, so that this can no longer serve.
  bool changed() const;
  // For the options' context and type of cache.
  Graph record(const PlacementOptions& options) const;

  std::deque<MappedFile> parts;  // several for a split file
  Gguf gguf;
  Tokenizer tokenizer;
  ChatFormat chat;
  InfillFormat infill;
};

// A model that is ready to compute, wherever it is put. Any thread may call, but must hold it to step it or to touch
// its pages.
class Model {
 public:
  // Reads the file in and loads nothing. A cancelled load still ends with a model, whose pages come in as they are
  // used.
  Model(std::string name, std::shared_ptr<const ModelFile> source, Graph graph, const Device& host,
        const PlacementOptions& options, const Profile& profile, const std::function<bool()>& cancelled);

  // Never the same for two models.
  std::uint64_t id() const { return id_; }
  const std::string& name() const { return name_; }
  const std::shared_ptr<const ModelFile>& source() const { return source_; }
  const Tokenizer& tokenizer() const { return source_->tokenizer; }
  const Dimensions& dimensions() const { return graph_.dimensions; }
  std::size_t context() const { return context_; }
  std::uint64_t most_device_bytes() const { return most_device_bytes_; }
  // Whether a token's logits are the same whatever shares its step.
  bool is_batch_invariant();
  Engine& engine() { return engine_.engine(); }
  PlacementStatus placement() const { return engine_.status(); }
  std::uint64_t wanted_bytes(const Device& device, std::uint64_t most) const {
    return engine_.wanted_bytes(device, most);
  }

  bool pinned() const { return pinned_ && !leaving_; }
  void set_pinned(bool pinned) { pinned_ = pinned; }
  // Whether something waits for its requests to end.
  bool awaited() const { return leaving_ || in_the_way_; }
  void mark_leaving() { leaving_ = true; }
  void set_in_the_way(bool in_the_way) { in_the_way_ = in_the_way; }

  void enter(Grant grant);
  void enter_host();
  void leave_device();

  std::unique_lock<std::mutex> hold() { return std::unique_lock(mutex_); }
  std::unique_lock<std::mutex> try_hold() { return {mutex_, std::try_to_lock}; }
  void tidy();
  bool has_fixed_margins() const { return reproducible_ || graph_.margins.empty(); }
  // Follows the audit, unless results must be reproducible. No request may be under way.
  void adjust_margins();
  // A step of the engine, whose result stands only if the file is still the one that was loaded.
  StepWork step(std::span<const Chunk> chunks, std::span<float> logits, Pass pass);
  void check_logits(std::span<const float> logits) const;

 private:
  static inline std::atomic<std::uint64_t> made_ = 0;

  std::uint64_t id_ = ++made_;
  std::string name_;
  std::shared_ptr<const ModelFile> source_;
  Graph graph_;
  std::size_t context_;
  std::uint64_t most_device_bytes_;
  bool reproducible_;
  std::mutex mutex_;
  PlacedEngine engine_;
  std::atomic<bool> pinned_ = false;
  std::atomic<bool> leaving_ = false;
  std::atomic<bool> in_the_way_ = false;
};

}  // namespace powerinfer
