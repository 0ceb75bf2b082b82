#include "client/classic/loaded_model.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "client/cells.hpp"
#include "client/console.hpp"
#include "client/discovery.hpp"
#include "client/input.hpp"

namespace powerinfer::client::classic {
namespace {

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

}  // namespace

std::string read_prompt_file(const std::string& path) {
  std::string text = read_text_file(path);
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

void ModelFlags::declare(Flags& flags) {
  flags.add("-m --model", "MODEL", "A file, or a name from `pi list`", [this](const std::string& name) {
    if (name.empty()) throw UsageError("the model's name is empty");
    model = name;
  });
  flags.add_integer("-c --ctx-size", "Most tokens in the context; 0 for the model's own", context, 0);
  flags.add_integer("-t --threads", "Most threads to compute with", threads, -1);
  flags.add_integer("-b --batch-size", "Only compared with the daemon's; it changes no result", batch_size, 1);
  const auto add_cache_type = [this](const std::string& type) {
    if (type != "f16" && type != "q8_0") throw UsageError("must be f16 or q8_0");
    cache_types.push_back(type);
  };
  flags.add("-ctk --cache-type-k", "TYPE", "Only compared with the daemon's cache_type", add_cache_type);
  flags.add("-ctv --cache-type-v", "TYPE", "The same", add_cache_type);
  flags.add("--vram-budget", "GIB", "Most VRAM for the model", [this](const std::string& text) {
    vram_gib = number_in(text) >= 0 ? std::optional(number_in(text)) : std::nullopt;
  });
  flags.add_integer("-ngl --gpu-layers --n-gpu-layers", "As much VRAM as N layers take", gpu_layers, -1);
  flags.add("--disable-gpu-index", "", "", [](const std::string& /*value*/) {
    throw UsageError("not supported; set placement = \"layers\" in powerinferd.toml");
  });
  flags.add_text("--socket", "PATH", "Use the daemon there, and never start one", socket);
  flags.accept("--reset-gpu-index", "", "Placement is worked out anew at every load");
  flags.accept("--log-disable", "", "No log file is written");
  flags.refuse("--mlock", "`pi load --pin` keeps a model loaded");
  flags.refuse("--no-mmap --numa --memory-f32",
               "the daemon maps models, and keeps keys and values in F16 or Q8_0; leave it out");
  flags.refuse("-tb --threads-batch", "-t applies to the prompt too");
  flags.refuse("-mg --main-gpu -ts --tensor-split", "a model uses one GPU, which `device` in powerinferd.toml chooses");
  flags.refuse("--lora --lora-scaled --lora-base", "merge the adapter into the model");
  flags.refuse(
      "--rope-freq-base --rope-freq-scale --rope-scale --rope-scaling --yarn-orig-ctx --yarn-ext-factor "
      "--yarn-attn-factor --yarn-beta-fast --yarn-beta-slow",
      "the rotation is that of the model's file");
}

LoadedModel::LoadedModel(const ModelFlags& flags)
    : flags_(flags), session_(open_session(flags.socket)), named_(with_model(Json::Object{}, flags.model)) {
  session_.leave_warnings_to_caller();
  description_ = call("show", Json::Object{});
  load();
  load_ms_ = milliseconds_since(start_);
}

Json LoadedModel::vram_cap() {
  const double layers = number_of(description_["layers"]);
  double gib = flags_.vram_gib.value_or(INFINITY);
  if (const auto wanted = static_cast<double>(flags_.gpu_layers.value_or(-1)); wanted >= 0 && wanted <= layers) {
    // The output matrix counts as one more layer.
    const Json plan = call("show", Json::Object{{"vram_budget", "1024G"}})["placement"];
    gib = std::min(gib, number_of(plan["whole_model_bytes"]) * wanted / (layers + 1) / 0x1p30);
  }
  return gib < 1e6 ? Json(static_cast<std::int64_t>(gib * 0x1p30)) : Json();
}

void LoadedModel::load() {
  const Json status = session_.call("status");
  const Json::Array& devices = items_of(status["devices"]);
  const auto host = std::ranges::find_if_not(devices, is_gpu);
  if (host != devices.end() && flags_.threads > static_cast<std::int64_t>(number_of((*host)["threads"]))) {
    note(fmt::format("{} threads were asked for, and the daemon has {}; `threads` in powerinferd.toml sets that",
                     *flags_.threads, number_of((*host)["threads"])));
  }
  if (flags_.batch_size && Json(*flags_.batch_size) != status["limits"]["batch_size"]) {
    note(fmt::format("-b is not applied: the daemon's batch_size is {}, and results do not depend on it",
                     number_of(status["limits"]["batch_size"])));
  }
  const std::string cache_type = text_cell(description_["cache_type"]);
  if (std::ranges::count(flags_.cache_types, cache_type) != std::ssize(flags_.cache_types)) {
    note(
        fmt::format("-ctk and -ctv are not applied: keys and values are {}; `cache_type` in powerinferd.toml sets that",
                    cache_type));
  }
  if (std::ranges::none_of(devices, is_gpu)) {
    if (flags_.vram_gib > 0 || flags_.gpu_layers > 0) note("the daemon uses no GPU; `pi doctor` says why");
    call("load", Json::Object{});
    return;
  }
  // A cap holds from one load to the next.
  const Json cap = vram_cap();
  Json params = named_;
  if (!cap.is_null()) params.set("vram_cap", fmt::format("{}B", cap.as_integer()));
  const Json entry = session_.call("load", params);
  if (entry["vram_cap"] == cap) return;
  if (entry["pinned"] == Json(true)) return note("the model is pinned, so it keeps the VRAM that it has");
  session_.call("unload", named_);
  session_.call("load", params);
}

Json LoadedModel::call(std::string_view method, Json params, const Session::Listener& listener) {
  if (!name().is_null()) params.set("model", name());
  if (flags_.threads > 0 && (method == "generate" || method == "score"))
    params.set("threads", std::min<std::int64_t>(*flags_.threads, 1024));
  Json result = session_.call(method, std::move(params), listener);
  for (const Json& warning : items_of(result["warnings"])) {
    const bool is_of_context = text_cell(warning).starts_with("the reply ends because");
    if (method != "show" && !is_of_context) warn_once(text_cell(warning));
  }
  const Json& usage = result["usage"];
  const auto first_tokens = static_cast<double>(std::max<std::size_t>(1, items_of(result["choices"]).size()));
  prompt_ms_ += number_of(result["timings"]["prompt_ms"]);
  decode_ms_ += number_of(result["timings"]["decode_ms"]);
  prompt_tokens_ += number_of(usage["prompt_tokens"]) - number_of(usage["cached_tokens"]);
  decoded_tokens_ += std::max(0.0, number_of(usage["completion_tokens"]) - first_tokens);
  return result;
}

// The original leaves out SentencePiece's first space wherever it parses control tokens, and its output shows that.
Json::Array LoadedModel::tokenize(const std::string& text, bool add_special, bool parse_special) {
  const Json::Object params{
      {"text", text}, {"add_special", add_special}, {"parse_special", parse_special}, {"space_prefix", !parse_special}};
  return call("tokenize", params)["tokens"].as_array();
}

std::string LoadedModel::text_of(const Json::Array& tokens) {
  return call("detokenize", Json::Object{{"tokens", tokens}, {"verbatim", true}})["text"].as_string();
}

std::int64_t LoadedModel::context(std::int64_t usual) const {
  const std::int64_t most = description_["usable_context"].as_integer();
  if (flags_.context > most)
    warn_once(fmt::format("-c is cut to {}, the most that this model has in the daemon", most));
  const std::int64_t wanted = flags_.context.value_or(usual);
  return wanted == 0 ? most : std::min(wanted, most);
}

void LoadedModel::print_timings() const {
  const auto rate = [](double time, double tokens, const char* unit) {
    return fmt::format("{:10.2f} ms / {:5} {:6} ({:8.2f} ms per token, {:8.2f} tokens per second)", time, tokens, unit,
                       tokens > 0 ? time / tokens : 0, time > 0 ? 1000 * tokens / time : 0);
  };
  const auto line = [](const char* name, const std::string& figures) {
    report(fmt::format("llama_print_timings: {:>11} time = {}\n", name, figures));
  };
  report("\n");
  line("load", fmt::format("{:10.2f} ms", load_ms_));
  line("prompt eval", rate(prompt_ms_, prompt_tokens_, "tokens"));
  line("eval", rate(decode_ms_, decoded_tokens_, "runs"));
  line("total", fmt::format("{:10.2f} ms", milliseconds_since(start_)));
}

}  // namespace powerinfer::client::classic
