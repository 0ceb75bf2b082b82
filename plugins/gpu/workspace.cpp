#include "plugins/gpu/workspace.hpp"

#include <powerinfer_allowance.h>

#include <algorithm>

namespace powerinfer::gpu {
namespace {

// The most that any operation needs, for one token.
struct Needs {
  std::uint64_t widest = 0;
  std::uint64_t attention = 0;
  std::uint64_t experts = 0;
  std::uint64_t chosen = 0;
  std::uint64_t choice_floats = 0;
};

Needs needs_of(const Workspace& space) {
  Needs needs;
  const auto raise = [](std::uint64_t& need, std::uint64_t value) { need = std::max(need, value); };
  for (const pi_op& op : space.ops) {
    const std::uint64_t width = space.buffers[op.inputs[0]].width;
    raise(needs.widest, width);
    if (op.kind == PI_ATTEND) raise(needs.attention, width + 2 * op.attend.heads);
    if (op.kind == PI_FEED_FORWARD) raise(needs.widest, space.weights[op.feed_forward.up.weight].file_rows);
    if (op.kind != PI_EXPERTS) continue;
    const pi_routing& routing = op.feed_forward.routing;
    const std::uint64_t neurons = space.weights[op.feed_forward.up.weight].matrix.rows;
    const std::uint64_t results = space.weights[op.feed_forward.down.weight].matrix.rows;
    const std::uint64_t stride = pi_round_up(neurons, 8);
    raise(needs.widest, routing.chosen * neurons);
    raise(needs.experts, routing.experts);
    raise(needs.chosen, routing.chosen);
    raise(needs.choice_floats, routing.chosen * (stride + std::max(stride, results)));
  }
  return needs;
}

}  // namespace

StepData::StepData(std::uint8_t* memory, std::uint32_t most_tokens, std::uint32_t cache_pages)
    : header(reinterpret_cast<StepHeader*>(memory)),
      tokens(reinterpret_cast<Token*>(header + 1)),
      outputs(reinterpret_cast<std::uint32_t*>(tokens + most_tokens)),
      pages(outputs + most_tokens),
      bytes(bytes_for(most_tokens, cache_pages)) {}

std::uint64_t StepData::bytes_for(std::uint32_t most_tokens, std::uint32_t cache_pages) {
  return sizeof(StepHeader) + most_tokens * (sizeof(Token) + (std::uint64_t{1} + cache_pages) * sizeof(std::uint32_t));
}

Workspace::Workspace(const Weights& own_weights, const Cache* own_cache, const pi_program_spec& spec,
                     const Stream& stream)
    : weights(own_weights),
      cache(own_cache),
      ops(known_ops(spec, driver::kName)),
      attends(std::ranges::any_of(ops, [](const pi_op& op) { return op.kind == PI_ATTEND; })),
      max_tokens(spec.max_tokens),
      result(spec.result),
      offsets(ops.size()) {
  check_ops();
  for (const std::uint32_t width : std::span(spec.buffer_widths, spec.buffer_count)) {
    buffers.push_back({nullptr, width, blocks_for(width, 8) * 8});
  }
  allocate_device_memory(stream);
  allocate_pinned_memory();
}

void Workspace::check_ops() const {
  for (const pi_op& op : ops) {
    if (op.kind == PI_ATTEND && cache == nullptr) {
      throw Failure(PI_FAILED, "a program attends without a cache; please report this fault in the daemon");
    }
    if (op.kind == PI_FEED_FORWARD && op.feed_forward.neuron_major == 0 &&
        weights[op.feed_forward.up.weight].picks != nullptr) {
      throw Failure(PI_UNSUPPORTED, "neurons can be picked only from a network whose down matrix is neuron-major");
    }
  }
}

// The allowance has 4 floats for each value of the widest input: 3 of scratch, 3/4 packed, and 1/4 of tickets. Of the
// words that it has for each choice, 9 are for the routes, and 14 for the padding of its rows in the scratch.
void Workspace::allocate_device_memory(const Stream& stream) {
  for (std::size_t i = 0; i < ops.size(); ++i) {
    offsets[i] = activation_count;
    if (has_counters(ops[i])) activation_count += weights[ops[i].feed_forward.up.weight].kept;
  }
  const Needs needs = needs_of(*this);
  const std::uint64_t values = pi_round_up(needs.widest, kUnit) * max_tokens;
  const std::uint64_t choices = needs.chosen * max_tokens;
  scratch_floats = std::max(3 * values + Attend::kMaxSplits * needs.attention, needs.choice_floats * max_tokens);

  Layout layout;
  layout.add(StepData::bytes_for(max_tokens, cache_pages()));
  std::vector<std::uint64_t> starts;
  starts.reserve(buffers.size());
  for (const Floats& buffer : buffers) starts.push_back(layout.add(sizeof(float) * buffer.stride * max_tokens));
  const std::uint64_t input_start = layout.add(values / kUnit * kPackedUnitBytes);
  const std::uint64_t yields_start = layout.add(values / kUnit * kPackedUnitBytes);
  const std::uint64_t scratch_start = layout.add(scratch_floats * sizeof(float));
  const std::uint64_t tickets_start = layout.add(values / 4 * sizeof(std::uint32_t));
  const std::uint64_t activations_start = layout.add(activation_count * sizeof(std::uint32_t));
  const std::uint64_t choices_start = layout.add(choices * sizeof(Choice), 16);
  const std::uint64_t groups_start = layout.add(choices * sizeof(Group), 16);
  const std::uint64_t members_start = layout.add(choices * sizeof(std::uint32_t), 16);
  const std::uint64_t loads_start = layout.add(needs.experts * sizeof(std::uint32_t), 16);

  memory = allocate(weights.device(), layout.bytes());
  step = memory.get();
  for (std::size_t id = 1; id < buffers.size(); ++id) buffers[id].data = part_at<float>(memory, starts[id]);
  packed_input = part_at<std::uint8_t>(memory, input_start);
  packed_yields = part_at<std::uint8_t>(memory, yields_start);
  scratch = part_at<float>(memory, scratch_start);
  tickets = part_at<std::uint32_t>(memory, tickets_start);
  activations = part_at<std::uint32_t>(memory, activations_start);
  routes = {.choices = part_at<Choice>(memory, choices_start),
            .loads = part_at<std::uint32_t>(memory, loads_start),
            .groups = part_at<Group>(memory, groups_start),
            .members = part_at<std::uint32_t>(memory, members_start)};
  stream.complete([&] { driver::clear(stream.get(), memory.get(), layout.bytes()); });
}

void Workspace::allocate_pinned_memory() {
  std::uint64_t longest_run = 0;
  std::uint64_t run = 0;
  std::uint32_t direction = 0;
  for (std::size_t i = 0; i < ops.size(); ++i) {
    if (!is_message(ops[i])) continue;
    if (ops[i].kind != direction) run = 0;
    direction = ops[i].kind;
    offsets[i] = run;
    run += pi_round_up(std::uint64_t{buffer_of_message(ops[i]).width} * max_tokens, 32);
    longest_run = std::max(longest_run, run);
  }
  Layout layout;
  layout.add(sizeof(Signals));
  const std::uint64_t step_start = layout.add(StepData::bytes_for(max_tokens, cache_pages()));
  const std::uint64_t messages_start = layout.add(longest_run * sizeof(float));
  const std::uint64_t returned_start =
      layout.add(std::max(std::uint64_t{buffers[result].width} * max_tokens, activation_count) * sizeof(float));

  pinned = allocate_pinned(weights.device(), layout.bytes());
  signals = part_at<Signals>(pinned, 0);
  staged_step = part_at<std::uint8_t>(pinned, step_start);
  messages = part_at<float>(pinned, messages_start);
  returned = part_at<std::uint8_t>(pinned, returned_start);
}

}  // namespace powerinfer::gpu
