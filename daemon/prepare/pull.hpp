#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "daemon/prepare/job.hpp"
#include "daemon/store/input_path.hpp"
#include "daemon/store/model_store.hpp"

namespace powerinfer {

struct RetryPolicy {
  int attempts = 6;                            // in a row that bring nothing new
  std::chrono::milliseconds first_pause{250};  // doubles each time
  std::chrono::milliseconds patience{60'000};  // with a silent server; HF_HUB_DOWNLOAD_TIMEOUT can raise it
};

struct PullRequest {
  std::string model;     // OWNER/REPO[:WHICH]
  std::string endpoint;  // empty for https://huggingface.co
  std::string token;     // empty for none
  RetryPolicy retry;
  // What the Hugging Face cache has of it, whole or not: a GGUF file, its first part, or a checkpoint's folder.
  std::optional<InputPath> cached;
};

// Whether it has the form OWNER/REPO.
bool is_repository_name(std::string_view name);

// Downloads a model, converts it if it is not GGUF, and stores it under the name `request.model`. If the store has
// that name, this returns it without using the network. If another job is writing it, this waits for that job.
// A cached GGUF model is returned where it lies, and a cached checkpoint is converted from there.
StoredModel pull_model(ModelStore& store, const PullRequest& request, const JobControl& control);

}  // namespace powerinfer
