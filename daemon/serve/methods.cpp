#include "daemon/serve/methods.hpp"

#include <algorithm>
#include <array>

#include "daemon/schedule/generation.hpp"
#include "daemon/serve/client_session.hpp"
#include "daemon/serve/limits.hpp"
#include "daemon/serve/services.hpp"

namespace powerinfer {
namespace {

void cancel_request(const Request& request) {
  const std::optional<std::int64_t> number = whole_number(request.params["id"]);
  const Json id = number ? Json(*number) : request.params["id"];
  if (!id.is_integer() && !id.is_string()) {
    fail(ErrorKind::kInvalidParams, "id must be that of the request to cancel: an integer or a string");
  }
  request.call->reply({{"cancelled", id != request.call->id() && request.call->session().cancel(id)}});
}

struct Method {
  std::string_view name;
  void (*run)(const Request&);
  Workers Services::*threads;  // none for a method that never blocks, and so answers whatever else runs
  std::string_view parameters;
  void (*on_arrival)(const Request&) = nullptr;  // on the transport's thread, and so in the order of the lines
};

void supersede_earlier(const Request& request) {
  std::optional<std::string> key = request.params.string("supersede");
  if (!key) return;
  if (key->size() > kMaxIdBytes) fail(ErrorKind::kInvalidParams, "supersede must have at most {} bytes", kMaxIdBytes);
  request.call->session().supersede(*request.call, std::move(*key));
}

void expect_generation(const Request& request) {
  request.call->answer_cancellation_with(Generation::unstarted_result(request.params.string("model")));
  supersede_earlier(request);
}

void expect_pull(const Request& request) { request.call->mark_resumable(); }

constexpr std::array<Method, 15> kMethods{{
    {"generate", methods::generate, &Services::workers,
     "model files cached prompt tokens messages max_tokens temperature top_k top_p min_p repeat_penalty seed stop "
     "ignore_eos stream exact truncate n cache priority supersede require_gpu threads context parse_special suffix "
     "other_files repeat_last_n presence_penalty frequency_penalty penalize_newline logit_bias logprobs grammar "
     "json_schema tools tool_choice parallel_tool_calls template_variables enable_thinking reasoning_effort "
     "speculate draft_model",
     expect_generation},
    {"cancel", cancel_request, nullptr, "id"},
    {"tokenize", methods::tokenize, &Services::workers,
     "model files cached text messages add_special parse_special space_prefix pieces tools template_variables "
     "enable_thinking reasoning_effort"},
    {"detokenize", methods::detokenize, &Services::workers, "model files cached tokens verbatim"},
    {"score", methods::score, &Services::workers,
     "model files cached prompt tokens logits exact priority supersede require_gpu threads", supersede_earlier},
    {"embed", methods::embed, &Services::workers,
     "model files cached input pooling normalize exact priority supersede require_gpu threads", supersede_earlier},
    {"bench", methods::bench, &Services::workers,
     "model files cached prompt_tokens decode_tokens depth repeats dense roof profile require_gpu"},
    {"load", methods::load, &Services::workers, "model files cached pin vram_cap"},
    {"unload", methods::unload, &Services::workers, "model files cached pin"},
    {"show", methods::show, &Services::workers, "model files cached vram_budget reserve_tokens"},
    {"status", methods::status, nullptr, ""},
    {"list", methods::list, &Services::workers, ""},
    {"pull", methods::pull, &Services::long_jobs, "model files cached ignore_cache token endpoint", expect_pull},
    {"prepare", methods::prepare, &Services::long_jobs,
     "model files cached type name output threads max_loss text predictor token endpoint"},
    {"remove", methods::remove, &Services::workers, "model"},
}};

const Method& find_method(const std::string& name) {
  const auto* found = std::ranges::find(kMethods, name, &Method::name);
  if (found != kMethods.end()) return *found;
  std::string known;
  for (const Method& method : kMethods) known += fmt::format(" {}", method.name);
  fail(ErrorKind::kUnknownMethod, "there is no method '{}'; the methods are:{}", abridged(name), known);
}

Params params_from(Json params) {
  if (params.is_null() || params == Json(Json::Array{})) return Params(Json::Object{});
  if (!params.is_object()) fail(ErrorKind::kInvalidParams, "params must be an object, not {}", params.type_name());
  return Params(std::move(params));
}

Priority priority_from(const Params& params) {
  const std::string priority = params.string("priority").value_or("normal");
  if (priority == "interactive") return Priority::kInteractive;
  if (priority == "normal") return Priority::kNormal;
  if (priority == "background") return Priority::kBackground;
  fail(ErrorKind::kInvalidParams, "priority must be interactive, normal or background, not '{}'", abridged(priority));
}

template <class Action>
void rejecting_on_error(Call& call, const Action& action) {
  try {
    action();
  } catch (const std::exception&) {
    call.reject(current_error());
  }
}

}  // namespace

void dispatch(Services& services, const std::shared_ptr<Call>& call, const std::string& name, Json params,
              const std::shared_ptr<PassedDescriptors>& passed) {
  rejecting_on_error(*call, [&] {
    const Method& method = find_method(name);
    Request request{services, call, params_from(std::move(params))};
    request.params.allow_only(method.parameters);
    if (method.threads == nullptr) return method.run(request);
    if (services.stopping) throw shutting_down();
    if (call->is_excessive()) throw too_many_requests();
    request.files = PassedDescriptors::named(passed, request.params.strings("files"));
    if (method.on_arrival != nullptr) method.on_arrival(request);
    (services.*method.threads)
        .post(
            [&method, request = std::move(request)] {
              rejecting_on_error(*request.call, [&] {
                request.call->begin();
                method.run(request);
              });
            },
            call->session().user());
  });
}

Caller Request::caller() const { return call->session().client().caller(services.settings()->admin_group); }

void Request::run(const ModelName& model, std::function<std::unique_ptr<Job>(Residency::Lease)> make_job) const {
  const Request bare{services, call, Params(Json::Object{})};
  const Terms terms{call->session().user(), priority_from(params), params.flag("require_gpu").value_or(false),
                    static_cast<std::uint32_t>(params.integer("threads", 0, 1024).value_or(0))};
  services.residency.acquire(
      model, waiter<Residency::Lease>([=, make_job = std::move(make_job)](Residency::Lease lease) {
        Waiter<Turn> next =
            bare.waiter<Turn>([=, job = std::make_shared<std::unique_ptr<Job>>(make_job(lease))](Turn turn) {
              bare.services.scheduler.submit(std::move(turn), std::move(*job), bare.call, terms);
            });
        bare.services.residency.gpus().admit(std::move(lease), std::move(next));
      }));
}

}  // namespace powerinfer
