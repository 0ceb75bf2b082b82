#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "daemon/prepare/checkpoint_config.hpp"
#include "daemon/prepare/tensor_rules.hpp"

namespace powerinfer {

// All that config.json says about the GGUF file to be made. The output matrix has the embedding's shape.
struct Blueprint {
  std::string architecture;
  Metadata metadata;
  std::uint32_t width = 0, vocabulary = 0;
  bool tied = false;
  std::vector<TensorRule> rules;                      // the token embedding comes first
  std::map<std::string, std::vector<float>> vectors;  // tensors that follow from the config, by name
  std::vector<std::string> left_out;                  // how the names of tensors begin that are not converted
  std::vector<std::string> warnings;
  std::vector<std::string> other_programs_warnings;

  // Roughly the size of the file.
  std::uint64_t bytes_in(TensorType type) const;
  // ARCHITECTURE.NAME, which the next three set.
  std::string key(std::string_view name) const;
  void set_count(std::string_view name, std::uint32_t value);
  void set_real(std::string_view name, double value);
  void set_flags(std::string_view name, const std::vector<bool>& flags);
  // For a setting that we follow and other programs do not.
  void warn_of_ignored(std::string_view setting);
};

// Throws unsupported_model for whatever a GGUF file could not express, and bad_model for what makes no sense.
Blueprint make_blueprint(const CheckpointConfig& config);

// Of a GGUF file. Throws unsupported_model, naming the file.
void require_known_architecture(std::string_view architecture, std::string_view file);

}  // namespace powerinfer
