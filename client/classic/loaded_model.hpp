#pragma once

#include "client/classic/flags.hpp"
#include "client/session.hpp"
#include "client/wait.hpp"

namespace powerinfer::client::classic {

// The flags that choose a model, and say how to run it.
struct ModelFlags {
  void declare(Flags& flags);

  std::string socket;
  std::string model;
  std::optional<std::int64_t> context;
  std::optional<std::int64_t> threads;
  std::optional<std::int64_t> batch_size;
  std::optional<std::int64_t> gpu_layers;
  std::optional<double> vram_gib;
  std::vector<std::string> cache_types;  // of -ctk and -ctv
};

// A model that the daemon has loaded as the flags say. What it cannot do as they say is noted on standard error.
class LoadedModel {
 public:
  explicit LoadedModel(const ModelFlags& flags);

  // With the model, and the threads where they matter. Warnings are printed, but for that of a full context.
  Json call(std::string_view method, Json params, const Session::Listener& listener = {});
  Json::Array tokenize(const std::string& text, bool add_special, bool parse_special);
  std::string text_of(const Json::Array& tokens);
  // That of -c, or else `usual`, as far as the model's goes; 0 is all of that.
  std::int64_t context(std::int64_t usual) const;
  const Json& description() const { return description_; }
  const Json& name() const { return named_["model"]; }
  // The original's last lines on standard error.
  void print_timings() const;

 private:
  Json vram_cap();
  void load();

  ModelFlags flags_;
  Session session_;
  Json named_;
  Json description_;
  Clock::time_point start_ = Clock::now();
  double load_ms_ = 0;
  double prompt_ms_ = 0;
  double decode_ms_ = 0;
  double prompt_tokens_ = 0;
  double decoded_tokens_ = 0;
};

// As the original reads one: without its last newline.
std::string read_prompt_file(const std::string& path);

}  // namespace powerinfer::client::classic
