#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// What the names of a Hugging Face repository's files say of its models, on the hub or in the cache.
namespace powerinfer {

struct HubFile {
  std::string path;
  std::uint64_t size = 0;
  std::string digest;  // in hex: SHA-256 for a large file, else git's SHA-1; empty if the hub gave neither
};

// The files that say where a checkpoint's weights are, the best first. An index names shards.
constexpr std::array<std::string_view, 4> kWeightsFiles{"model.safetensors", "model.safetensors.index.json",
                                                        "pytorch_model.bin", "pytorch_model.bin.index.json"};
inline bool is_shard_index(std::string_view name) { return name.ends_with(".json"); }

// A GGUF file of a repository, or the parts of a split one in order.
using GgufOffer = std::vector<HubFile>;

// A GGUF model, with what its name says of it.
struct NamedOffer {
  GgufOffer parts;
  std::string first;  // the path of its first part, which may be missing
  std::string stem;   // that path without the number of a part and `.gguf`
  std::string label;  // such as q4_k_m; empty if it has none
  std::string model;  // the file's name without the label

  // Image encoders and calibration data come as GGUF too.
  bool is_model() const;
  bool is_runnable() const;
  std::uint64_t bytes() const;
  // The path of a part that is not among `parts`. Empty if it is whole.
  std::string missing_part() const;
};
using NamedOffers = std::vector<NamedOffer>;

// In lower case, with f16 for fp16.
std::string plain_label(std::string_view label);
// Whether a plain label has the form of a type's name.
bool is_type_label(std::string_view label);

NamedOffers offers_among(const std::vector<HubFile>& files);
// The surest kind of match wins: a whole name, then a type, then any part of a name. The last is left out if
// `is_type`, since F16 is a part of BF16.
NamedOffers offers_matching(NamedOffers offers, std::string_view which, bool is_type);
// The best first. Empty unless the files that we can run are all one model.
NamedOffers default_offers(NamedOffers offers);

}  // namespace powerinfer
