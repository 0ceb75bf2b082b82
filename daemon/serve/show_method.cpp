// The method that describes a model without loading it.
#include <algorithm>
#include <map>

#include "daemon/model/prepared.hpp"
#include "daemon/placement/explanation.hpp"
#include "daemon/placement/planner.hpp"
#include "daemon/serve/configured_models.hpp"
#include "daemon/serve/methods.hpp"
#include "daemon/serve/services.hpp"

namespace powerinfer::methods {
namespace {

// Without the digits that only its being a float would add.
double as_written(float number) { return std::stod(fmt::format("{}", number)); }

Json describe_sampling(const SamplingParams& sampling) {
  return Json::Object{{"temperature", as_written(sampling.temperature)},
                      {"top_k", sampling.top_k},
                      {"top_p", as_written(sampling.top_p)},
                      {"min_p", as_written(sampling.min_p)},
                      {"repeat_penalty", as_written(sampling.repeat_penalty)}};
}

Json describe_placement(const Explanation& plan, std::uint64_t budget) {
  Json::Array layers;
  for (const Explanation::Layer& layer : plan.layers) {
    layers.emplace_back(Json::Object{{"attention_share", layer.attention_share},
                                     {"keys_on_device", layer.keys_on_device},
                                     {"hot_neurons", layer.hot_neurons},
                                     {"hit_share", layer.hit_share}});
  }
  return Json::Object{{"budget_bytes", budget},
                      {"device_bytes", plan.device_bytes},
                      {"always_read_bytes", plan.always_read_bytes},
                      {"neuron_bytes", plan.neuron_bytes},
                      {"kv_bytes", plan.kv_bytes},
                      {"working_bytes", plan.working_bytes},
                      {"whole_model_bytes", plan.whole_model_bytes},
                      {"reserved_tokens", plan.reserved_tokens},
                      {"hot_neurons", plan.hot_neurons},
                      {"hit_share", plan.hit_share},
                      {"device_bytes_per_token", plan.device_bytes_per_token},
                      {"host_bytes_per_token", plan.host_bytes_per_token},
                      {"output_on_device", plan.output_on_device},
                      {"layers", std::move(layers)},
                      {"popularity", Json::array_of(plan.popularity)}};
}

Json stored_report(const Gguf& gguf) {
  const std::optional<std::string> text = gguf.prepared ? gguf.metadata.string(prepared::kReportKey) : std::nullopt;
  try {
    return text ? Json::parse(*text) : Json();
  } catch (const Error& error) {
    fail(ErrorKind::kBadModel, "{} is not JSON ({}); prepare the model again", prepared::kReportKey, error.what());
  }
}

void add_placement(Json::Object& result, const ModelName& name, const Graph& graph, const PlacementOptions& options,
                   std::uint64_t budget) {
  const bool is_sparse = std::ranges::any_of(graph.ops, is_sparse_network);
  const Profile profile = is_sparse ? find_profile(name.path, graph) : Profile{};
  result.emplace_back("placement", describe_placement(explain_placement(graph, profile, options, budget), budget));
  if (graph.dimensions.experts != 0) {
    result.emplace_back("warnings",
                        Json::Array{"this estimate takes all experts to be chosen equally often; the daemon "
                                    "counts them as it serves, and gives the GPU the popular ones"});
  }
  if (profile.problem.empty()) return;
  result.emplace_back("warnings",
                      Json::Array{profile.problem +
                                  "; where counts are lacking, this estimate takes all neurons to fire equally often"});
}

}  // namespace

void show(const Request& request) {
  const std::optional<std::uint64_t> budget = request.params.size("vram_budget");
  const auto reserve_tokens = request.params.integer("reserve_tokens", 0, INT32_MAX);
  if (reserve_tokens && !budget) fail(ErrorKind::kInvalidParams, "reserve_tokens goes with vram_budget; give both");
  const ModelName name = request.model();
  const auto model = request.services.residency.open(name);
  PlacementOptions options = placement_of(request.services.store, *request.services.settings(), name);
  const Graph graph = model->record(options);
  const Dimensions& dimensions = graph.dimensions;
  options.fit_to_context(dimensions.context);
  std::uint64_t parameters = 0;
  std::map<std::string, std::uint64_t> bytes_by_type;
  for (const Tensor& tensor : model->gguf.tensors) {
    parameters += tensor.rows() * tensor.columns();
    bytes_by_type[type_name(tensor.type)] += tensor.data.size();
  }
  const auto bos = model->tokenizer.adds_bos() ? model->tokenizer.bos() : std::nullopt;
  const auto chat_template = model->gguf.metadata.string("tokenizer.chat_template");
  const auto eos = model->tokenizer.eos();
  const ModelSettings settings = settings_of(request.services.store, *request.services.settings(), name);
  Json::Object result{{"name", name.name},
                      {"path", name.path.string()},
                      {"bytes", model->bytes()},
                      {"architecture", graph.architecture},
                      {"sparse", model->gguf.sparse},
                      {"activation", graph.activation},
                      {"parameters", parameters},
                      {"layers", dimensions.layers},
                      {"width", dimensions.width},
                      {"neurons", all_neurons(dimensions)},
                      {"experts", dimensions.experts},
                      {"chosen_experts", dimensions.chosen_experts},
                      {"heads", dimensions.heads},
                      {"kv_heads", dimensions.kv_heads},
                      {"context", dimensions.context},
                      {"usable_context", options.context},
                      {"vocabulary", dimensions.vocabulary},
                      {"cache_type", cache_type_name(dimensions.quantized_cache)},
                      {"kv_bytes_per_token", dimensions.kv_bytes_per_token()},
                      {"bos_token", bos ? Json(*bos) : Json()},
                      {"eos_token", eos ? Json(*eos) : Json()},
                      {"infill", model->infill.is_possible()},
                      {"sampling", describe_sampling(settings.sampling)},
                      {"chat_template", chat_template ? Json(*chat_template) : Json()},
                      {"types", Json::Object(bytes_by_type.begin(), bytes_by_type.end())}};
  result.emplace_back("report", stored_report(model->gguf));
  if (budget) {
    if (reserve_tokens) options.reserve_tokens = *reserve_tokens;
    add_placement(result, name, graph, options, *budget);
  }
  request.call->reply(std::move(result));
}

}  // namespace powerinfer::methods
