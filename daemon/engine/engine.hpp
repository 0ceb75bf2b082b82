#pragma once

#include <array>
#include <atomic>
#include <optional>
#include <span>
#include <vector>

#include "daemon/engine/command_list.hpp"
#include "daemon/engine/pages.hpp"
#include "daemon/text/token.hpp"

namespace powerinfer {

// Where the bytes that a graph was recorded from lie.
enum class Backing { kMemory, kMappedFile };

enum class Logits { kNone, kLast, kAll };

// Tokens to append to a sequence.
struct Chunk {
  Sequence& sequence;
  std::span<const Token> tokens;
  Logits logits;
};

// Runs one model on a device. It belongs to one thread at a time, except where stated.
class Engine {
 public:
  // The graph and the device outlive it.
  Engine(const Graph& graph, const Device& device, std::size_t batch_size, Backing backing = Backing::kMemory);

  const Device& device() const { return device_; }
  std::size_t batch_size() const { return batch_size_; }
  PagePool& pages() { return pages_; }
  const PagePool& pages() const { return pages_; }

  // Computes at most batch_size() tokens, of different sequences, and writes the wanted rows of logits in order.
  // After an error, the sequences are of no further use.
  pi_work step(std::span<const Chunk> chunks, std::span<float> logits, Skipping skipping = Skipping::kIdleNeurons);

  // Of the neurons, over about the last 256 tokens. Any thread may ask.
  std::optional<double> computed_share() const;

 private:
  pi_program& program(Skipping skipping);
  void add_to_batch(const Chunk& chunk);
  void note(const pi_work& work);

  const Graph& graph_;
  const Device& device_;
  std::size_t batch_size_;
  PluginHandle<pi_weights> weights_;
  PagePool pages_;
  std::array<std::optional<PluginHandle<pi_program>>, 2> programs_;
  std::vector<pi_token> tokens_;
  std::vector<const std::uint32_t*> page_tables_;
  std::vector<std::uint32_t> outputs_;
  double recently_offered_ = 0;
  double recently_computed_ = 0;
  std::atomic<double> computed_share_ = -1;
};

}  // namespace powerinfer
