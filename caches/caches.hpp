#pragma once

#include "caches/cached_model.hpp"

namespace powerinfer {

// The folders in which other programs keep models. Of each kind, an earlier folder hides a later one's names. Every
// call looks at the disk anew, and a model that cannot be used comes with its problem.
struct Caches {
  std::vector<std::filesystem::path> hugging_face;
  std::vector<std::filesystem::path> ollama;

  // Where those programs would look, going by this process's environment.
  static Caches of_user();

  // Sorted by name.
  std::vector<CachedModel> list() const;
  std::optional<CachedModel> find(std::string_view name) const;
  std::optional<CachedModel> find_in_hugging_face(std::string_view name) const;
};

// Empty if the environment does not say.
std::filesystem::path hugging_face_home();

// Appends to `cached` in a result of `list` those whose names are not in it yet.
void add_to_listing(Json& listing, const std::vector<CachedModel>& models);

}  // namespace powerinfer
