#include "daemon/engine/engine.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "protocol/error.hpp"

namespace powerinfer {
namespace {

CacheLayout cache_layout(const Graph& graph, const Placement& placement, Side side, const Device* device) {
  CacheLayout layout{device, {}, side == kDevice ? placement.pages : 0};
  for (std::size_t i = 0; i < graph.ops.size(); ++i) {
    if (graph.ops[i].kind == PI_ATTEND && placement.side_of(i) == side)
      layout.layers.push_back(graph.ops[i].attend.layer);
  }
  return layout.layers.empty() ? CacheLayout{} : layout;
}

}  // namespace

// An exponent of all ones carries into the top bit, so no value needs a branch.
bool are_finite(std::span<const float> logits) {
  constexpr std::uint32_t kExponent = 0x7F800000;
  std::uint32_t carries = 0;
  for (const float value : logits) carries |= (std::bit_cast<std::uint32_t>(value) & kExponent) + (1U << 23);
  return carries >> 31 == 0;
}

void require_finite_logits(std::span<const float> logits) {
  if (are_finite(logits)) return;
  fail(ErrorKind::kBackendFailed,
       "the model gave logits that are not finite, so its weights are damaged or overflow; download it again, or use "
       "another type");
}

Engine::Engine(const Graph& graph, const Device& host, std::size_t batch_size, Backing backing)
    : graph_(graph), batch_size_(batch_size), backing_(backing), pages_(graph.dimensions), programs_{{{&host}, {}}} {}

void Engine::drop_programs() noexcept {
  for (SideProgram& program : programs_) program.handle.reset();
  compiled_for_.reset();
  counted_tokens_ = counted_outputs_ = 0;
}

void Engine::place(const Device* device, Placement placement) {
  drop_programs();
  is_placed_ = false;
  placement_ = std::move(placement);
  programs_[kDevice].device = placement_.uses_device() ? device : nullptr;
  device_share_.forget();
  std::array<std::vector<TensorGroup>, 2> groups;
  std::array<CacheLayout, 2> layouts;
  for (const Side side : kSides) {
    groups[side] = tensor_groups(graph_, placement_, side, backing_);
    layouts[side] = cache_layout(graph_, placement_, side, programs_[side].device);
    if (layouts[side].reserved_pages != 0) prefixes_.drop_from(layouts[side].reserved_pages);
    weights_[side].keep_shared_with(programs_[side].device, groups[side]);
    pages_.vacate_for(side, layouts[side]);
  }
  // The device is likelier to refuse, so it goes first.
  for (const Side side : {kDevice, kHost}) {
    weights_[side].complete(std::move(groups[side]));
    pages_.provide(side, layouts[side]);
  }
  compile(Skipping::kIdleNeurons);
  is_placed_ = true;
}

void Engine::release() noexcept {
  drop_programs();
  prefixes_.clear();
  pages_.discard();
  for (LoadedWeights& weights : weights_) weights.keep_shared_with(nullptr, {});
  programs_[kDevice].device = nullptr;
  placement_ = {};
  device_bytes_ = 0;
  is_placed_ = false;
  device_share_.forget();
}

// A device has room for one program.
void Engine::compile(Pass pass) {
  drop_programs();
  for (const Side side : kSides) {
    CommandList list = CommandList::from(graph_, placement_, side, pass);
    if (side == kHost) host_ops_ = list.ops;
    if (list.ops.empty()) continue;
    audit_.apply_margins(list.ops);
    SideProgram& program = programs_[side];
    program.handle = program.device->create_program(weights_[side].all(), pages_.cache(side), list.spec(step_tokens()));
  }
  compiled_for_ = pass;
  device_bytes_ = device() != nullptr ? device()->memory_of(*programs_[kDevice].handle) : 0;
}

// A plugin trusts its batch, so whatever callers have checked is checked again. Returns the rows of logits.
std::size_t Engine::check(std::span<const Chunk> chunks) const {
  const Dimensions& dimensions = graph_.dimensions;
  const auto is_known = [&](Token token) { return static_cast<std::uint32_t>(token) < dimensions.vocabulary; };
  std::size_t tokens = 0;
  std::size_t rows = 0;
  for (const Chunk& chunk : chunks) {
    tokens += chunk.tokens.size();
    rows += chunk.logit_rows();
    if (chunk.tokens.empty() || tokens > batch_size_ || !std::ranges::all_of(chunk.tokens, is_known) ||
        chunk.sequence.length() + chunk.tokens.size() > dimensions.context) {
      throw std::logic_error("a step does not fit the batch, the context or the vocabulary");
    }
    const auto is_same = [&](const Chunk& other) { return &other.sequence == &chunk.sequence; };
    if (&chunk.sequence.pool() != &pages_ || std::ranges::count_if(chunks, is_same) != 1) {
      throw std::logic_error("a step has a sequence twice, or one of another model");
    }
    chunk.sequence.require_intact();
  }
  return rows;
}

StepWork Engine::run_batch(float*& logits, bool measured) {
  pi_batch batch{.struct_size = sizeof batch,
                 .tokens = tokens_.data(),
                 .page_tables = page_tables_.data(),
                 .outputs = outputs_.data(),
                 .results = logits,
                 .token_count = static_cast<std::uint32_t>(tokens_.size()),
                 .sequence_count = static_cast<std::uint32_t>(page_tables_.size()),
                 .output_count = static_cast<std::uint32_t>(outputs_.size()),
                 .threads = threads_,
                 .settle = measured ? 1U : 0U,
                 .op_costs = measured ? op_costs_.data() : nullptr};
  const bool skips = compiled_for_->skipping == Skipping::kIdleNeurons;
  if (skips) audit_.ask(batch);
  const StepWork work = run_split_step(programs_[kHost], programs_[kDevice], batch);
  logits += outputs_.size() * compiled_for_->row_width(graph_.dimensions);
  if (skips) {
    audit_.absorb(batch, work);
    counted_tokens_ += tokens_.size();
    counted_outputs_ += outputs_.size();
    computed_share_.add(work.neurons_computed, work.neurons_offered, tokens_.size());
    if (device() != nullptr) device_share_.add(work.device_neurons_fired, work.neurons_fired, tokens_.size());
  }
  return work;
}

StepWork Engine::step(std::span<const Chunk> chunks, std::span<float> logits, Pass pass) {
  const bool measured = std::exchange(measures_, false);
  if (logits.size() < check(chunks) * pass.row_width(graph_.dimensions))
    throw std::logic_error("a step has no room for its logits");
  if (!is_placed_) place(nullptr, {});
  if (compiled_for_ != pass) compile(pass);
  if (measured) op_costs_.assign(host_ops_.size(), {});

  StepWork work{};
  float* next_logits = logits.data();
  const auto start_batch = [&] {
    tokens_.clear();
    page_tables_.clear();
    outputs_.clear();
  };
  start_batch();
  for (const Chunk& chunk : chunks) {
    auto position = static_cast<std::uint32_t>(chunk.sequence.length());
    chunk.sequence.extend(chunk.tokens.size());
    for (const Token& token : chunk.tokens) {
      // Under a tight budget, the device takes a step in parts.
      if (tokens_.size() == step_tokens()) {
        work += run_batch(next_logits, measured);
        start_batch();
      }
      if (tokens_.empty() || &token == &chunk.tokens.front()) page_tables_.push_back(chunk.sequence.pages().data());
      if (chunk.logits == Logits::kAll || (chunk.logits == Logits::kLast && &token == &chunk.tokens.back())) {
        outputs_.push_back(static_cast<std::uint32_t>(tokens_.size()));
      }
      tokens_.push_back(
          {static_cast<std::uint32_t>(token), position++, static_cast<std::uint32_t>(page_tables_.size() - 1)});
    }
  }
  if (!tokens_.empty()) work += run_batch(next_logits, measured);
  return work;
}

std::vector<MarginChange> Engine::adjust_margins() {
  std::vector<MarginChange> changes = audit_.adjust_margins();
  if (changes.empty()) return changes;
  prefixes_.clear();
  compiled_for_.reset();
  return changes;
}

Activations Engine::take_activations() {
  const Dimensions& dimensions = graph_.dimensions;
  Activations taken{std::vector<std::uint32_t>(std::size_t{dimensions.layers} * dimensions.units()),
                    std::vector<std::uint64_t>(dimensions.layers, std::exchange(counted_tokens_, 0))};
  taken.tokens.back() = std::exchange(counted_outputs_, 0);
  for (const SideProgram& program : programs_) {
    if (program.handle != nullptr) program.device->add_activations(*program.handle, taken.counts.data());
  }
  return taken;
}

}  // namespace powerinfer
