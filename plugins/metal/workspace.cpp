#include "plugins/metal/workspace.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "plugins/common/failure.hpp"

namespace powerinfer::metal {
namespace {

static_assert(int{kRelu} == PI_RELU && int{kReluSquared} == PI_RELU_SQUARED && int{kSilu} == PI_SILU &&
              int{kGelu} == PI_GELU && int{kGeluTanh} == PI_GELU_TANH && int{kSigmoid} == PI_SIGMOID &&
              int{kClampedSwish} == PI_CLAMPED_SWISH && int{kClampedPlusOne} == PI_CLAMPED_PLUS_ONE);
static_assert(int{kSoftmaxOfChosen} == PI_SOFTMAX_OF_CHOSEN && int{kSoftmaxOfAll} == PI_SOFTMAX_OF_ALL &&
              int{kSigmoidOfChosen} == PI_SIGMOID_OF_CHOSEN);
// A lane keeps each of a token's choices.
static_assert(PI_MAX_CHOSEN <= kLanes);

void clear(const Buffer& buffer) { std::fill_n(buffer.on_host<std::byte>(), buffer.bytes(), std::byte{0}); }

}  // namespace

Workspace::Workspace(const Weights& own_weights, const Cache* own_cache, const pi_program_spec& spec)
    : weights(own_weights),
      cache(own_cache),
      ops(known_ops(spec, "metal")),
      widths(spec.buffer_widths, spec.buffer_widths + spec.buffer_count),
      max_tokens(spec.max_tokens),
      result(spec.result) {
  check_ops();
  if (std::ranges::none_of(ops, [](const pi_op& op) { return op.kind == PI_ATTEND; })) cache = nullptr;
  allocate();
  allocate_for_experts();
}

void Workspace::check_ops() const {
  for (const pi_op& op : ops) {
    if (op.kind == PI_ATTEND && cache == nullptr) {
      throw Failure(PI_FAILED, "a program attends without a cache; please report this fault in the daemon");
    }
  }
}

void Workspace::allocate() {
  const Gpu& gpu = weights.gpu();
  const auto floats = [&](std::size_t rows, std::size_t width) { return gpu.allocate(rows * width * sizeof(float)); };
  std::size_t widest_input = 0, most_neurons = 0, partial_width = 0, counters = 0;
  for (const pi_op& op : ops) {
    const std::size_t width = widths[op.inputs[0]];
    widest_input = std::max(widest_input, width);
    if (op.kind == PI_ATTEND) partial_width = std::max(partial_width, kMaxSplits * (width + 2 * op.attend.heads));
    if (op.kind == PI_ROTATE && !turns.contains(op.rotate.frequencies)) {
      turns[op.rotate.frequencies] = floats(max_tokens, 2 * weights[op.rotate.frequencies].matrix.columns);
    }
    if (!is_network(op)) continue;
    const std::size_t neurons = weights[op.feed_forward.up.weight].matrix.rows;
    if (op.kind == PI_EXPERTS) {
      const pi_routing& routing = op.feed_forward.routing;
      most_neurons = std::max(most_neurons, routing.chosen * neurons);
      counters = std::max(counters, std::size_t{op.feed_forward.first_counter} + routing.experts);
      continue;
    }
    most_neurons = std::max(most_neurons, neurons);
    partial_width = std::max(partial_width, std::size_t{divide_up(neurons, kSliceNeurons)} * widths[op.result]);
    if (pi_skips(&op) != 0) counters = std::max(counters, op.feed_forward.first_counter + neurons);
  }
  // The logits of a whole batch are large, and seldom wanted.
  for (pi_id id = 0; id < widths.size(); ++id) buffers.push_back(floats(id != result ? max_tokens : 0, widths[id]));
  rounded = floats(max_tokens, widest_input);
  gates = floats(max_tokens, most_neurons);
  yields = floats(max_tokens, most_neurons);
  partials = floats(std::min(max_tokens, kMaxVectorTokens), partial_width);
  tallies = gpu.allocate(ops.size() * kTallySize * sizeof(uint32_t));
  activations = gpu.allocate(counters * sizeof(uint32_t));
  clear(activations);
  tokens = gpu.allocate(max_tokens * sizeof(Token));
  outputs = gpu.allocate(max_tokens * sizeof(uint32_t));
}

void Workspace::allocate_for_experts() {
  std::size_t choice_bytes = 0, most_choices = 0, most_tiles = 0, most_terms = 0;
  for (const pi_op& op : ops) {
    if (op.kind != PI_EXPERTS) continue;
    const uint32_t count = max_tokens * op.feed_forward.routing.chosen;
    choice_offsets[index_of(op)] = choice_bytes;
    choice_bytes += count * sizeof(Choice);
    most_choices = std::max<std::size_t>(most_choices, count);
    most_tiles = std::max<std::size_t>(most_tiles, expert_tiles_for(count, op.feed_forward.routing.experts));
    most_terms = std::max(most_terms, std::size_t{count} * widths[op.result]);
  }
  const Gpu& gpu = weights.gpu();
  choices = gpu.allocate(choice_bytes);
  choice_order = gpu.allocate(most_choices * sizeof(uint32_t));
  expert_tiles = gpu.allocate(most_tiles * sizeof(ExpertTile));
  terms = gpu.allocate(most_terms * sizeof(float));
}

void Workspace::grow(Buffer& buffer, std::size_t bytes) const {
  if (buffer.bytes() >= bytes) return;
  buffer = {};
  buffer = weights.gpu().allocate(bytes);
}

void Workspace::stage(const pi_batch& batch) {
  if (batch.token_count > max_tokens || batch.output_count > batch.token_count) {
    throw Failure(PI_FAILED, "a step does not fit its program; please report this fault in the daemon");
  }
  for (const pi_op& op : ops) {
    if (op.result == result) grow(buffers[result], sizeof(float) * rows_of(op, batch) * widths[result]);
  }
  clear(tallies);
  std::copy_n(batch.outputs, batch.output_count, outputs.on_host<uint32_t>());
  stage_tokens(batch);
  stage_turns(batch);
}

void Workspace::stage_tokens(const pi_batch& batch) {
  used_pages.clear();
  most_splits = 1;
  for (uint32_t i = 0; i < batch.token_count; ++i) {
    const pi_token& token = batch.tokens[i];
    const uint32_t pages = token.position / kPageTokens + 1;
    // A prompt has threadgroups enough. Otherwise only the position counts, so that a token's company does not.
    const uint32_t splits = is_tiled(batch.token_count) ? 1 : splits_for(token.position + 1);
    most_splits = std::max(most_splits, splits);
    tokens.on_host<Token>()[i] = {token.id, token.position, static_cast<uint32_t>(used_pages.size()), splits};
    if (cache == nullptr || (i + 1 < batch.token_count && batch.tokens[i + 1].sequence == token.sequence)) continue;
    used_pages.insert(used_pages.end(), batch.page_tables[token.sequence], batch.page_tables[token.sequence] + pages);
  }
  grow(page_list, std::bit_ceil(used_pages.size()) * sizeof(Page));
  for (std::size_t i = 0; i < used_pages.size(); ++i) {
    page_list.on_host<Page>()[i] = {cache->page(used_pages[i]).on_gpu<uint8_t>()};
  }
}

// Metal has no doubles, and in float an angle would be off by a hundredth at a position of 100000.
void Workspace::stage_turns(const pi_batch& batch) const {
  for (const auto& [id, buffer] : turns) {
    float* turn = buffer.on_host<float>();
    for (const pi_token& token : std::span(batch.tokens, batch.token_count)) {
      for (const float frequency : std::span(weights[id].host_floats, weights[id].matrix.columns)) {
        const double angle = static_cast<double>(token.position) * frequency;
        *turn++ = static_cast<float>(std::cos(angle));
        *turn++ = static_cast<float>(std::sin(angle));
      }
    }
  }
}

void Workspace::declare_use(Commands& commands) const {
  weights.declare_use(commands);
  for (const Buffer* buffer : {&tokens, &outputs, &page_list}) commands.read(*buffer);
  for (const auto& [id, buffer] : turns) commands.read(buffer);
  for (const Buffer* buffer : {&rounded, &gates, &yields, &partials, &tallies, &activations}) commands.write(*buffer);
  for (const Buffer* buffer : {&choices, &choice_order, &expert_tiles, &terms}) commands.write(*buffer);
  for (const Buffer& buffer : buffers) commands.write(buffer);
  for (const uint32_t page : used_pages) commands.write(cache->page(page));
}

}  // namespace powerinfer::metal
