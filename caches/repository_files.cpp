#include "caches/repository_files.hpp"

#include <algorithm>
#include <map>

#include "protocol/ascii.hpp"
#include "protocol/split_name.hpp"

namespace powerinfer {
namespace {

// The labels of files that we can run, in the order that suits most users. PowerInfer's files say q4, or nothing.
constexpr auto kPreferredLabels = std::to_array<std::string_view>(
    {"q4_k_m", "q4_k", "q4_0",   "q4",     "mxfp4", "mxfp4_moe", "q4_k_s", "iq4_xs", "iq4_nl",
     "q4_1",   "q8_0", "q6_k",   "q5_k_m", "q5_k",  "q5_k_s",    "q5_0",   "q5_1",   "f16",
     "bf16",   "f32",  "q3_k_l", "q3_k_m", "q3_k",  "q3_k_s",    "q2_k",   ""});

bool holds_text(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

std::ptrdiff_t rank_of(const NamedOffer& offer) {
  return std::ranges::find(kPreferredLabels, offer.label) - kPreferredLabels.begin();
}

void read_offer_name(NamedOffer& offer) {
  const std::string name = ascii_lower(offer.stem.substr(offer.stem.rfind('/') + 1));
  offer.model = name;
  for (std::size_t at = 0; at < name.size(); ++at) {
    if (at > 0 && !holds_text("-._ ", name.substr(at - 1, 1))) continue;
    const std::string word = plain_label(name.substr(at, name.find_first_of("-. ", at) - at));
    if (!is_type_label(word)) continue;
    const std::size_t end = std::min(name.find_first_of("-. ", at), name.size());
    offer.label = word;
    offer.model = name.substr(0, at) + name.substr(end);
    at = end;
  }
  std::erase_if(offer.model, [](char c) { return c == '-' || c == '.' || c == '_'; });
}

// Keeps the offers that pass, unless none does.
template <class Test>
bool narrow_offers(NamedOffers& offers, const Test& passes) {
  if (std::ranges::none_of(offers, passes)) return false;
  std::erase_if(offers, [&](const NamedOffer& offer) { return !passes(offer); });
  return true;
}

}  // namespace

bool NamedOffer::is_model() const {
  return !holds_text(model, "mmproj") && !(label.empty() && holds_text(model, "imatrix"));
}

bool NamedOffer::is_runnable() const { return rank_of(*this) < std::ssize(kPreferredLabels); }

std::uint64_t NamedOffer::bytes() const {
  std::uint64_t sum = 0;
  for (const HubFile& part : parts) sum += part.size;
  return sum;
}

std::string NamedOffer::missing_part() const {
  const auto split = SplitName::parse(first);
  for (int number = 1; split && number <= split->count; ++number) {
    if (number > std::ssize(parts) || parts[number - 1].path != split->part(number)) return split->part(number);
  }
  return "";
}

std::string plain_label(std::string_view label) {
  const std::string lower = ascii_lower(label);
  return lower == "fp16" ? "f16" : lower == "fp32" ? "f32" : lower;
}

bool is_type_label(std::string_view label) {
  for (const std::string_view start : {"q", "iq", "tq", "mxfp"}) {
    if (label.size() > start.size() && label.starts_with(start) && label[start.size()] >= '1' &&
        label[start.size()] <= '8') {
      return true;
    }
  }
  return label == "f16" || label == "bf16" || label == "f32";
}

NamedOffers offers_among(const std::vector<HubFile>& files) {
  std::map<std::string, std::map<std::string, const HubFile*>> groups;
  for (const HubFile& file : files) {
    if (!ascii_lower(file.path).ends_with(".gguf")) continue;
    const auto split = SplitName::parse(file.path);
    groups[split ? split->part(1) : file.path][file.path] = &file;
  }
  NamedOffers offers;
  for (const auto& [first, parts] : groups) {
    const auto split = SplitName::parse(first);
    NamedOffer& offer = offers.emplace_back();
    offer.first = first;
    offer.stem = split ? split->stem : first.substr(0, first.rfind('.'));
    read_offer_name(offer);
    for (const auto& [path, part] : parts) offer.parts.push_back(*part);
  }
  return offers;
}

NamedOffers offers_matching(NamedOffers offers, std::string_view which, bool is_type) {
  const std::string text = ascii_lower(which);
  const std::string label = plain_label(which);
  const auto any_part = [](const NamedOffer& offer, const auto& test) {
    return std::ranges::any_of(offer.parts, [&](const HubFile& part) { return test(ascii_lower(part.path)); });
  };
  const auto exact_path = [&](const NamedOffer& offer) { return offer.parts.front().path == which; };
  const auto whole_path = [&](const NamedOffer& offer) {
    return ascii_lower(offer.stem) == text || any_part(offer, [&](const std::string& path) { return path == text; });
  };
  const auto same_type = [&](const NamedOffer& offer) { return offer.is_model() && offer.label == label; };
  const auto like_type = [&](const NamedOffer& offer) {
    return offer.is_model() &&
           ((label.ends_with("_k") && offer.label == label + "_m") || (label == "q4_0" && offer.label == "q4") ||
            (label == "mxfp4" && offer.label == "mxfp4_moe"));
  };
  const auto part_of_name = [&](const NamedOffer& offer) {
    return !is_type && any_part(offer, [&](const std::string& path) { return holds_text(path, text); });
  };
  const bool found = narrow_offers(offers, exact_path) || narrow_offers(offers, whole_path) ||
                     narrow_offers(offers, same_type) || narrow_offers(offers, like_type) ||
                     narrow_offers(offers, part_of_name);
  return found ? offers : NamedOffers();
}

NamedOffers default_offers(NamedOffers offers) {
  std::erase_if(offers, [](const NamedOffer& offer) { return !offer.is_model() || !offer.is_runnable(); });
  narrow_offers(offers, [](const NamedOffer& offer) { return ascii_lower(offer.stem).ends_with(".powerinfer"); });
  std::ranges::sort(offers, {}, rank_of);
  const auto unclear = [](const NamedOffer& a, const NamedOffer& b) {
    return a.model != b.model || a.label == b.label;
  };
  return std::ranges::adjacent_find(offers, unclear) == offers.end() ? offers : NamedOffers();
}

}  // namespace powerinfer
