#include "daemon/prepare/file_choice.hpp"

#include <algorithm>

#include "daemon/model/tensor.hpp"
#include "protocol/ascii.hpp"
#include "protocol/error.hpp"
#include "protocol/sizes.hpp"

namespace powerinfer {
namespace {

[[noreturn]] void ask_which(const std::string& repository, std::string_view problem, const NamedOffers& offers) {
  constexpr std::size_t kMaxListed = 60;
  std::string list;
  for (std::size_t i = 0; i < std::min(offers.size(), kMaxListed); ++i) {
    std::string path = offers[i].parts.front().path;
    std::erase_if(path, is_ascii_control);
    list += fmt::format("\n  {}  {}{}", path, format_bytes(offers[i].bytes()),
                        offers[i].is_runnable() ? "" : "  (its type may not be supported)");
  }
  if (offers.size() > kMaxListed) list += fmt::format("\n  and {} more", offers.size() - kMaxListed);
  fail(ErrorKind::kInvalidParams, "{0} {1}; pull {0}:WHICH, with a type or a unique part of one of these names:{2}",
       repository, problem, list);
}

GgufOffer whole_offer(const std::string& repository, const NamedOffer& offer) {
  if (const std::string missing = offer.missing_part(); !missing.empty())
    fail(ErrorKind::kBadModel, "{} lacks {}; choose another file or repository", repository, missing);
  return offer.parts;
}

}  // namespace

const HubFile* find_hub_file(const std::vector<HubFile>& files, std::string_view path) {
  const auto found = std::ranges::find(files, path, &HubFile::path);
  return found == files.end() ? nullptr : &*found;
}

const HubFile* find_weights_file(const std::vector<HubFile>& files) {
  for (const std::string_view name : kWeightsFiles) {
    if (const HubFile* file = find_hub_file(files, name)) return file;
  }
  return nullptr;
}

std::vector<GgufOffer> choose_gguf(const std::string& repository, const std::vector<HubFile>& files,
                                   const std::string& which) {
  const NamedOffers offers = offers_among(files);
  const bool convertible = find_hub_file(files, "config.json") != nullptr && find_weights_file(files) != nullptr;
  if (offers.empty() && !convertible) {
    fail(ErrorKind::kUnsupportedModel,
         "{} has no GGUF file, and no config.json with safetensors or PyTorch weights; look for another copy of the "
         "model",
         repository);
  }
  const NamedOffers chosen = which.empty() ? default_offers(offers)
                                           : offers_matching(offers, which, parse_type(plain_label(which)).has_value());
  if (chosen.empty() && convertible && (which.empty() || parse_type(which))) return {};
  if (offers.empty()) {
    fail(ErrorKind::kInvalidParams, "{} holds a checkpoint, so \"{}\" must be a type to convert to: one of {}",
         repository, which, supported_type_names());
  }
  if (chosen.empty())
    ask_which(repository, which.empty() ? "has no clear default" : "has no file like " + which, offers);
  if (chosen.size() > 1 && !which.empty()) ask_which(repository, "has several files like " + which, chosen);
  std::vector<GgufOffer> whole;
  for (const NamedOffer& offer : chosen) whole.push_back(whole_offer(repository, offer));
  return whole;
}

}  // namespace powerinfer
