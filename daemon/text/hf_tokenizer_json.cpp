#include <algorithm>
#include <unordered_map>

#include "daemon/text/hf_tokenizer.hpp"
#include "daemon/text/spelling.hpp"
#include "protocol/error.hpp"

namespace powerinfer::tokenizing {
namespace {

using Steps = std::vector<const Json*>;

[[noreturn]] void refuse_part(std::string_view name, const Json& part) {
  fail(ErrorKind::kUnsupportedModel, "this {} is not supported: {:.400}", name, part.dump());
}

// A stage of the pipeline is null, one step, or a Sequence with stages under `list_key`.
Steps steps_of(const Json& stage, std::string_view list_key) {
  if (stage.is_null()) return {};
  if (stage["type"] != "Sequence") return {&stage};
  Steps steps;
  for (const Json& inner : stage[list_key].as_array()) {
    const Steps more = steps_of(inner, list_key);
    steps.insert(steps.end(), more.begin(), more.end());
  }
  return steps;
}

bool is_byte_level_step(const Json* step) { return (*step)["type"] == "ByteLevel"; }

// The pattern that cuts text as the step does; empty if it makes no cuts.
std::string pattern_of_step(const Json& step) {
  const Json& type = step["type"];
  if (type == "ByteLevel" && !flag_or(step["add_prefix_space"], true)) {
    return std::string(flag_or(step["use_regex"], true) ? kByteLevelPattern : "");
  }
  if (type == "Digits") return std::string(flag_or(step["individual_digits"], false) ? kDigitPattern : kDigitsPattern);
  if (type == "Punctuation" && step["behavior"] == "Contiguous") return std::string(kPunctuationPattern);
  const bool inverted = flag_or(step["invert"], false);
  if (type == "Split" && step["pattern"]["Regex"].is_string()) {
    const std::string& pattern = step["pattern"]["Regex"].as_string();
    // Keeping only the matches is the same as isolating them, for the known patterns that match all text.
    const bool keeps_all = step["behavior"] == "Removed" && inverted && pattern.ends_with(R"(|\s+(?!\S)|\s+)");
    if (step["behavior"] == "Isolated" || keeps_all) {
      return replace_all(replace_all(pattern, "\r", R"(\r)"), "\n", R"(\n)");
    }
  }
  refuse_part("step of the pre-tokenizer", step);
}

const PreTokenizer& recognise_pre_tokenizer(const Json& file, const Steps& steps) {
  const Steps normalizers = steps_of(file["normalizer"], "normalizers");
  for (const Json* step : normalizers) {
    if ((*step)["type"] != "NFC") refuse_part("normalizer", *step);
  }
  std::vector<std::string> patterns;
  for (const Json* step : steps) patterns.push_back(pattern_of_step(*step));
  std::erase(patterns, "");
  const bool nfc = !normalizers.empty();
  const bool ignore_merges = flag_or(file["model"]["ignore_merges"], false);
  for (const PreTokenizer& known : pre_tokenizers()) {
    if (known.nfc != nfc || (known.ignore_merges != ignore_merges && !known.merges_make_every_token)) continue;
    // The steps after ByteLevel see the spelling of bytes. Only Falcon has any.
    if (!is_byte_level_step(steps.back()) && known.names.front() != "falcon") continue;
    if (std::ranges::equal(patterns, known.patterns)) return known;
    if (!patterns.empty() && std::ranges::equal(patterns, known.published)) return known;
  }
  refuse_part(fmt::format("pre-tokenizer (with NFC {} and ignore_merges {})", nfc, ignore_merges),
              file["pre_tokenizer"]);
}

bool has_inner_space_mark(const Json& vocabulary) {
  return std::ranges::any_of(vocabulary.as_object(),
                             [](const auto& token) { return token.first.find(kSpaceMark, 1) != std::string::npos; });
}

void read_metaspace(const Json& step, const Json& model, HfTokenizer& tokenizer) {
  // Cutting before each space changes nothing unless a token has one inside.
  const bool cuts_tokens = flag_or(step["split"], true) && has_inner_space_mark(model["vocab"]);
  if (step["type"] != "Metaspace" || step["replacement"] != kSpaceMark || cuts_tokens) {
    refuse_part("pre-tokenizer", step);
  }
  const std::string scheme = step["prepend_scheme"].is_null() ? "always" : step["prepend_scheme"].as_string();
  if (tokenizer.add_space_prefix || scheme == "never" || !flag_or(step["add_prefix_space"], true)) return;
  tokenizer.add_space_prefix = true;
  tokenizer.prepend_scheme = scheme;
}

// A converted SentencePiece model marks spaces in its normalizer, or with a Metaspace step.
void read_space_marking(const Json& file, Steps steps, HfTokenizer& tokenizer) {
  bool marks_spaces = false;
  for (const Json* normalizer : steps_of(file["normalizer"], "normalizers")) {
    const Json& step = *normalizer;
    if (step["type"] == "Prepend" && step["prepend"] == kSpaceMark && !tokenizer.add_space_prefix) {
      tokenizer.add_space_prefix = true;
    } else if (step["type"] == "Replace" && step["pattern"]["String"] == " " && step["content"] == kSpaceMark) {
      marks_spaces = true;
    } else {
      refuse_part("normalizer", step);
    }
  }
  // Gemma's then splits at the spaces, of which none are left.
  std::erase_if(steps, [&](const Json* step) {
    return marks_spaces && (*step)["type"] == "Split" && (*step)["pattern"]["String"] == " " &&
           !flag_or((*step)["invert"], false);
  });
  if ((!marks_spaces && steps.empty()) || steps.size() > 1 || flag_or(file["model"]["ignore_merges"], false)) {
    refuse_part("pre-tokenizer", file["pre_tokenizer"]);
  }
  if (!steps.empty()) read_metaspace(*steps.front(), file["model"], tokenizer);
}

void require_plain_bpe(const Json& model) {
  if (model["type"] != "BPE" && !(model["type"].is_null() && model["merges"].is_array())) {
    refuse_part("type of model (only BPE is)", model["type"]);
  }
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model[key].is_null() && model[key] != "") refuse_part(key, model[key]);
  }
}

// Each is "left right", or a list of the two.
std::vector<std::string> merges_in_json(const Json& list) {
  std::vector<std::string> merges;
  for (const Json& merge : list.as_array()) {
    if (merge.is_string()) {
      merges.push_back(merge.as_string());
      continue;
    }
    const Json::Array& pair = merge.as_array();
    if (pair.size() != 2) fail(ErrorKind::kBadModel, "merge {} is not a pair of tokens", merges.size());
    merges.push_back(pair[0].as_string() + ' ' + pair[1].as_string());
  }
  return merges;
}

// For programs that merge SentencePiece tokens only by score: a token scores by the first merge that makes it.
void derive_scores(HfTokenizer& tokenizer) {
  std::unordered_map<std::string, std::size_t> ranks;
  for (const std::string& merge : tokenizer.merges) ranks.emplace(replace_all(merge, " ", ""), ranks.size());
  for (HfTokenizer::Entry& entry : tokenizer.entries) {
    const auto rank = ranks.find(entry.spelling);
    entry.score = -static_cast<float>(rank != ranks.end() ? rank->second : ranks.size());
  }
}

// The template says which tokens go around the text, such as [BOS, A].
void read_template_processing(const Json& step, HfTokenizer& tokenizer) {
  tokenizer.add_bos = tokenizer.add_eos = false;
  bool after_text = false;
  for (const Json& item : step["single"].as_array()) {
    if (item.find("Sequence") != nullptr) {
      after_text = true;
      continue;
    }
    const Json::Array& ids = step["special_tokens"][item["SpecialToken"]["id"].as_string()]["ids"].as_array();
    std::optional<bool>& adds = after_text ? tokenizer.add_eos : tokenizer.add_bos;
    if (*adds || ids.size() != 1) refuse_part("post-processor", step);
    tokenizer.at(ids.front().as_integer());
    adds = true;
    (after_text ? tokenizer.eos : tokenizer.bos) = static_cast<Token>(ids.front().as_integer());
  }
}

}  // namespace

void read_tokenizer_json(const Json& file, HfTokenizer& tokenizer) {
  const Json& model = file["model"];
  if (!model.is_object()) fail(ErrorKind::kBadModel, "it has no \"model\"; download it again");
  require_plain_bpe(model);
  const Steps steps = steps_of(file["pre_tokenizer"], "pretokenizers");
  if (std::ranges::any_of(steps, is_byte_level_step)) {
    tokenizer.pre_tokenizer = &recognise_pre_tokenizer(file, steps);
  } else {
    read_space_marking(file, steps, tokenizer);
  }
  tokenizer.set_ordinary_tokens(model["vocab"]);
  tokenizer.merges = merges_in_json(model["merges"]);
  if (tokenizer.sentence_piece()) derive_scores(tokenizer);
  if (!file["added_tokens"].is_null()) {
    for (const Json& added : file["added_tokens"].as_array()) tokenizer.add_token(added["id"].as_integer(), added);
  }
  for (const Json* step : steps_of(file["post_processor"], "processors")) {
    if (is_byte_level_step(step)) continue;
    if ((*step)["type"] != "TemplateProcessing") refuse_part("post-processor", *step);
    read_template_processing(*step, tokenizer);
  }
}

}  // namespace powerinfer::tokenizing
