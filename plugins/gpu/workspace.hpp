#pragma once

#include <span>
#include <vector>

#include "plugins/common/ops.hpp"
#include "plugins/gpu/cache.hpp"
#include "plugins/gpu/weights.hpp"

namespace powerinfer::gpu {

// What the host tells the kernels about a step, laid out for some number of tokens so that one short copy moves it.
struct StepData {
  StepData(std::uint8_t* memory, std::uint32_t most_tokens, std::uint32_t cache_pages);
  static std::uint64_t bytes_for(std::uint32_t most_tokens, std::uint32_t cache_pages);

  StepHeader* header;
  Token* tokens;
  std::uint32_t* outputs;
  std::uint32_t* pages;
  std::uint64_t bytes;
};

// A command list, with one allocation on the device and one of pinned memory for all that it works in.
struct Workspace {
  Workspace(const Weights& own_weights, const Cache* own_cache, const pi_program_spec& spec, const Stream& stream);

  std::uint32_t cache_pages() const { return attends ? cache->pages() : 0; }
  const Floats& buffer_of_message(const pi_op& op) const {
    return buffers[op.kind == PI_SEND ? op.inputs[0] : op.result];
  }

  const Weights& weights;
  const Cache* cache;
  std::vector<pi_op> ops;
  bool attends;
  std::uint32_t max_tokens;
  pi_id result;
  // For each operation, where its part of `activations` or of `messages` starts.
  std::vector<std::uint64_t> offsets;
  std::uint64_t activation_count = 0;

  Memory memory;
  std::uint8_t* step = nullptr;
  std::vector<Floats> buffers;
  std::uint8_t* packed_input = nullptr;
  std::uint8_t* packed_yields = nullptr;
  // A network's yields, followed by its gates and then by the partial sums of `down`. Or attention's partial sums.
  // For experts: each choice's yields, followed by its gates and then by its results.
  float* scratch = nullptr;
  std::uint64_t scratch_floats = 0;
  std::uint32_t* tickets = nullptr;
  std::uint32_t* activations = nullptr;
  Routes routes{};  // only its pointers are set

  Memory pinned;
  Signals* signals = nullptr;
  std::uint8_t* staged_step = nullptr;
  // By the time that either side turns from reading messages to writing them, the other has nothing left to read. So
  // every run of messages in one direction starts here.
  float* messages = nullptr;
  // A step's results, or between steps the activations.
  std::uint8_t* returned = nullptr;

 private:
  void check_ops() const;
  void allocate_device_memory(const Stream& stream);
  void allocate_pinned_memory();
};

inline bool has_counters(const pi_op& op) { return op.kind == PI_EXPERTS || pi_skips(&op) != 0; }

}  // namespace powerinfer::gpu
