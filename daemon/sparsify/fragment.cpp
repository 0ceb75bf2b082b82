#include "daemon/sparsify/fragment.hpp"

#include <algorithm>
#include <map>

#include "daemon/engine/command_list.hpp"
#include "daemon/engine/pages.hpp"
#include "daemon/engine/tensor_groups.hpp"
#include "daemon/prepare/job_steps.hpp"

namespace powerinfer::sparsify {
namespace {

CommandList between_messages(const Graph& graph, std::span<const pi_op> ops, const std::vector<pi_id>& inputs,
                             const std::vector<pi_id>& outputs) {
  CommandList list{.buffer_widths = {0}};
  std::uint32_t messages = 0;
  const auto add_message = [&](pi_op_kind kind, pi_id result, pi_id input) {
    list.ops.push_back({.kind = kind, .result = result, .inputs = {input}, .reserved = {}});
    list.ops.back().message.number = messages++;
  };
  for (const pi_id input : inputs) add_message(PI_RECEIVE, input, 0);
  list.ops.insert(list.ops.end(), ops.begin(), ops.end());
  for (const pi_id output : outputs) add_message(PI_SEND, 0, output);

  std::map<pi_id, pi_id> buffer_of{{0, 0}};
  for (pi_op& op : list.ops) {
    for (pi_id& input : op.inputs) input = buffer_of.at(input);
    if (buffer_of.emplace(op.result, list.buffer_widths.size()).second)
      list.buffer_widths.push_back(graph.value_widths[op.result]);
    op.result = buffer_of[op.result];
    if (op.kind == PI_ATTEND) op.attend.layer = 0;
    if (op.kind == PI_FEED_FORWARD) op.feed_forward.first_counter = 0;
  }
  return list;
}

struct Messages {
  const std::vector<const float*>& inputs;
  const std::vector<float*>& outputs;
  const std::vector<std::size_t>& widths;
  std::size_t tokens;

  static pi_status take(void* context, std::uint32_t number, float* rows, pi_text* /*error*/) {
    const auto& self = *static_cast<const Messages*>(context);
    std::copy_n(self.inputs[number], self.tokens * self.widths[number], rows);
    return PI_OK;
  }
  static pi_status give(void* context, std::uint32_t number, const float* rows, pi_text* /*error*/) {
    const auto& self = *static_cast<const Messages*>(context);
    std::copy_n(rows, self.tokens * self.widths[number], self.outputs[number - self.inputs.size()]);
    return PI_OK;
  }
};

}  // namespace

Fragment::Fragment(const Workbench& bench, const Graph& graph, std::span<const pi_op> ops,
                   const std::vector<pi_id>& inputs, const std::vector<pi_id>& outputs, std::size_t max_tokens)
    : bench_(bench) {
  for (const pi_id value : inputs) message_widths_.push_back(graph.value_widths[value]);
  for (const pi_id value : outputs) message_widths_.push_back(graph.value_widths[value]);
  const CommandList list = between_messages(graph, ops, inputs, outputs);
  std::vector<pi_tensor> tensors(graph.tensors.size());
  for (const pi_op& op : ops) {
    for (const pi_id id : tensors_of(op)) tensors[id] = graph.tensors[id];
  }
  flag_whole_matrices(tensors, list.ops, Backing::kMemory, false);
  weights_ = bench.host.load_weights(tensors);
  if (std::ranges::count(ops, std::uint32_t{PI_ATTEND}, &pi_op::kind) != 0) {
    const Dimensions& dimensions = graph.dimensions;
    cache_ = bench.host.create_cache({sizeof(pi_cache_spec), 1, dimensions.kv_heads, dimensions.head_size});
    for (std::uint32_t page = 0; page < pages_for(max_tokens); ++page)
      bench.host.commit_page(*cache_, pages_.emplace_back(page));
  }
  program_ = bench.host.create_program(*weights_, cache_.get(), list.spec(max_tokens));
}

pi_work Fragment::run(std::span<const Token> tokens, const std::vector<const float*>& inputs,
                      const std::vector<float*>& outputs, std::uint32_t audited_rows) {
  stop_if_cancelled(bench_.control);
  std::vector<pi_token> placed;
  for (const Token token : tokens)
    placed.push_back({static_cast<std::uint32_t>(token), static_cast<std::uint32_t>(placed.size()), 0});
  Messages messages{inputs, outputs, message_widths_, tokens.size()};
  const pi_peer peer{&messages, Messages::take, Messages::give};
  const std::uint32_t* page_table = pages_.data();
  const pi_batch batch{.struct_size = sizeof batch,
                       .tokens = placed.data(),
                       .page_tables = &page_table,
                       .token_count = static_cast<std::uint32_t>(placed.size()),
                       .sequence_count = 1,
                       .peer = &peer,
                       .audited_rows = audited_rows,
                       .settle = 1};
  bench_.host.submit(*program_, batch);
  return bench_.host.wait(*program_);
}

Rows multiply(const Workbench& bench, const Rows& rows, const pi_tensor& weight, const pi_tensor& bias,
              std::uint32_t activation) {
  constexpr std::size_t kStep = 256;
  pi_op op{.kind = PI_PROJECT, .result = 2, .inputs = {1}, .reserved = {}};
  op.project = {{1, bias.rows != 0 ? 2U : 0U}, activation};
  const Graph graph{.value_widths = {0, weight.columns, weight.rows}, .tensors = {{}, weight, bias}};
  Fragment product(bench, graph, {&op, 1}, {1}, {2}, kStep);
  Rows result(rows.count(), weight.rows);
  for (std::size_t first = 0; first < rows.count(); first += kStep) {
    product.run(std::vector<Token>(std::min(kStep, rows.count() - first)), {rows[first].data()},
                {result[first].data()});
  }
  return result;
}

}  // namespace powerinfer::sparsify
