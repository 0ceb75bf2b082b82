#include "daemon/schedule/generation.hpp"
#include "daemon/serve/client_session.hpp"
#include "daemon/serve/configured_models.hpp"
#include "daemon/serve/methods.hpp"
#include "daemon/serve/reply_params.hpp"
#include "daemon/serve/services.hpp"
#include "daemon/serve/text_params.hpp"

namespace powerinfer::methods {
namespace {

constexpr std::size_t kDefaultMaxTokens = 256;

Truncation truncation_from(const Params& params) {
  const std::string how = params.string("truncate").value_or("none");
  if (how == "none") return Truncation::kNone;
  if (how == "start") return Truncation::kStart;
  if (how == "middle") return Truncation::kMiddle;
  fail(ErrorKind::kInvalidParams, "truncate must be none, start or middle, not '{}'", abridged(how));
}

std::vector<Gap::File> other_files_from(const Json& list) {
  if (list.is_null()) return {};
  const auto is_file = [](const Json& file) { return file["name"].is_string() && file["text"].is_string(); };
  if (!list.is_array() || !std::ranges::all_of(list.as_array(), is_file))
    fail(ErrorKind::kInvalidParams, "other_files must be a list of objects, each with the strings name and text");
  std::vector<Gap::File> files;
  for (const Json& file : list.as_array()) files.push_back({file["name"].as_string(), file["text"].as_string()});
  return files;
}

void fill_gap(GenerationRequest& wanted, const Params& params, const Model& model) {
  const std::string before = params.required_string("prompt");
  const std::string after = params.required_string("suffix");
  const InfillFormat& format = model.source()->infill;
  wanted.prompt = format.prompt({before, after, other_files_from(params["other_files"])});
  wanted.reply.end_tokens = format.end_tokens();
  // A cut would take the markers with it.
  if (const std::size_t context = std::min(model.context(), wanted.context); wanted.prompt.size() >= context) {
    fail(ErrorKind::kContextOverflow,
         "the text around the gap has {} tokens, but the context holds {}, the reply included; send less of it",
         wanted.prompt.size(), context);
  }
}

void complete_request(GenerationRequest& wanted, const Params& params, std::string_view source, const Model& model) {
  const Tools tools = tools_from(params);
  ChatPrompt chat;
  if (source == "messages") {
    chat = chat_prompt(params, tools, model.source()->chat);
    wanted.prompt = std::move(chat.tokens);
    wanted.warnings = std::move(chat.warnings);
    wanted.reply.thinking = std::move(chat.thinking);
    wanted.reply.starts_text = model.source()->chat.has_template();
    if (wanted.prompt.empty()) fail(ErrorKind::kInvalidParams, "the messages are empty; give them some content");
  } else if (!params["suffix"].is_null()) {
    fill_gap(wanted, params, model);
  } else {
    wanted.prompt = plain_prompt(params, source, model.tokenizer());
  }
  wanted.skipping = skipping_for(params, model);
  add_token_rules(wanted.reply.sampling, params, model.tokenizer());
  add_constraint(wanted.reply, params, tools, chat.tool_syntax, model.tokenizer(), wanted.warnings);
}

void check_combination(const Params& params, std::string_view source) {
  if (source != "prompt") params.forbid_beside(source, {"suffix", "parse_special"});
  if (source != "messages")
    params.forbid_beside(source, {"tools", "tool_choice", "template_variables", "enable_thinking", "reasoning_effort"});
  if (!params["suffix"].is_null()) {
    params.forbid_beside("suffix", {"parse_special"});
  } else if (!params["other_files"].is_null()) {
    fail(ErrorKind::kInvalidParams, "other_files goes with suffix; give that too, even if it is empty");
  }
}

std::optional<ModelName> draft_model_of(const Request& request, const ModelName& target, const ModelSettings& own,
                                        const GenerationRequest& wanted) {
  const std::optional<std::string> given = request.params.string("draft_model");
  if (wanted.speculate == false || wanted.completions > 1) {
    if (given.value_or("").empty()) return std::nullopt;
    fail(ErrorKind::kInvalidParams, "draft_model has no use when speculate is false or n is over 1; leave it out");
  }
  if (given.value_or(own.draft_model).empty()) return std::nullopt;
  ModelName draft = given ? request.model_named(*given)
                          : configured_model(request.services.store, *request.services.settings(), own.draft_model);
  // A request that waited for two places on a GPU could wait for itself.
  const bool may_cap = !given || request.caller().may_change(draft.owner);
  if (may_cap && ModelIdentity::of(draft.path) != ModelIdentity::of(target.path)) draft.vram_cap = 0;
  return draft;
}

// Calls `then` with the model's turn, or with none if it is loaded for a GPU.
void with_draft_model(const Request& request, const ModelName& draft, const std::function<void(Turn)>& then) {
  Services& services = request.services;
  // A turn may come on a GPU's own thread, which must not be kept loading a model.
  const auto on_worker = [&services, user = request.call->session().user(),
                          waiter = request.waiter<Turn>(then)](Turn turn) {
    services.workers.post([waiter, turn = std::move(turn)]() mutable { waiter.give(std::move(turn)); }, user);
  };
  const auto admit = [=, &services](Residency::Lease lease) {
    if (services.backends.gpus().empty()) return then(std::move(lease));
    if (lease->most_device_bytes() == 0)
      return services.residency.gpus().admit(std::move(lease), request.waiter<Turn>(on_worker));
    request.call->warn(fmt::format(
        "{} was not used as a draft model, since it is loaded for the GPU; set its vram_cap to 0, and unload it",
        draft.name));
    then(nullptr);
  };
  services.residency.acquire(draft, request.waiter<Residency::Lease>(admit));
}

}  // namespace

void generate(const Request& request) {
  const Params& params = request.params;
  const std::string_view source = params.one_of({"prompt", "tokens", "messages"});
  check_combination(params, source);
  const ModelName name = request.model();
  GenerationRequest wanted;
  wanted.model_name = name.name;
  wanted.max_tokens = params.integer("max_tokens", 0, INT32_MAX);
  if (source != "messages" && !wanted.max_tokens) wanted.max_tokens = kDefaultMaxTokens;
  wanted.context = params.integer("context", 1, INT32_MAX).value_or(INT32_MAX);
  const ModelSettings own = settings_of(request.services.store, *request.services.settings(), name);
  wanted.reply = reply_rules_from(params, own.sampling);
  wanted.speculate = params["speculate"].is_null() ? request.services.settings()->speculate : params.flag("speculate");
  wanted.completions = params.integer("n", 1, Generation::kMaxCompletions).value_or(1);
  wanted.truncation = truncation_from(params);
  wanted.stream = params.flag("stream").value_or(false);
  if (params.flag("cache").value_or(true) && request.services.residency.memory().prefix_cache_bytes != 0)
    wanted.cache_user = request.call->session().user();
  const std::optional<ModelName> draft = draft_model_of(request, name, own, wanted);
  auto run = [request, name, source, wanted = std::move(wanted)](Turn draft_model) mutable {
    wanted.draft_model = std::move(draft_model);
    request.run(name, [params = request.params, source, wanted = std::move(wanted)](Residency::Lease model) mutable {
      complete_request(wanted, params, source, *model);
      return std::make_unique<Generation>(std::move(model), std::move(wanted));
    });
  };
  draft ? with_draft_model(request, *draft, run) : run(nullptr);
}

}  // namespace powerinfer::methods
