#include "caches/cached_model.hpp"

namespace powerinfer {

void CachedModel::require_whole() const {
  if (problem) throw Error(*problem);
}

void CachedModel::require_runnable() const {
  require_whole();
  if (!is_checkpoint) return;
  fail(ErrorKind::kBadModel,
       "{0} is in the Hugging Face cache as a checkpoint, which cannot run as it is; `pi {1} {0}` converts it from "
       "there",
       name, name.find('/') != std::string::npos ? "pull" : "prepare");
}

void CachedModel::refuse_removal() const {
  if (problem && problem->kind() == ErrorKind::kInvalidParams) throw Error(*problem);  // it is several
  if (source == Source::kOllama)
    fail(ErrorKind::kForbidden, "{0} is Ollama's, and PowerInfer only reads it; `ollama rm {0}` removes it", name);
  fail(ErrorKind::kForbidden,
       "{} is in the Hugging Face cache, which PowerInfer only reads; `hf cache rm model/{}` removes that repository",
       name, name.substr(0, name.find(':')));
}

Json CachedModel::entry() const {
  return Json::Object{{"name", name},
                      {"source", source == Source::kOllama ? "ollama" : "huggingface"},
                      {"path", path.empty() ? Json() : Json(path.string())},
                      {"bytes", bytes},
                      {"checkpoint", is_checkpoint},
                      {"problem", problem ? Json(problem->what()) : Json()}};
}

CachedModel ambiguous_model(const std::string& name, const std::vector<std::string>& choices) {
  std::string message = name + " could mean several models; name one of these:";
  for (const std::string& choice : choices) message += "\n  " + choice;
  return {.name = name, .problem = Error(ErrorKind::kInvalidParams, message)};
}

}  // namespace powerinfer
