#include "daemon/text/pre_tokenizers.hpp"

#include <algorithm>
#include <string>

#include "daemon/text/keys.hpp"
#include "protocol/error.hpp"

namespace powerinfer::tokenizing {
namespace {

// Each pattern is the one that its model publishes, to the letter, since tokenizer.json is recognised by it.
constexpr std::string_view kLlama3Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*)"
    R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen2Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*)"
    R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kO200kPattern =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kTekkenPattern =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kThreeDigitsPattern = "[0-9][0-9][0-9]";
constexpr std::string_view kLineEndPattern = R"([\r\n])";
constexpr std::string_view kDeepSeekCjkPattern = "[\u4E00-\u9FA5\u0800-\u4E00\uAC00-\uD7FF]+";
constexpr std::string_view kDeepSeekSignsPattern = "\\s?[!-/:-~\uFF01-\uFF0F\uFF1A-\uFF5E\u2018-\u201F\u3000-\u3002]+";
// Most of the letters that have case.
constexpr std::string_view kDeepSeekLettersPattern =
    "\\s?[A-Za-z\u00B5\u00C0-\u00D6\u00D8-\u00F6\u00F8-\u01BA\u01BC-\u01BF\u01C4-\u0293\u0295-\u02AF\u0370-\u0373"
    "\u0376\u0377\u037B-\u037D\u037F\u0386\u0388-\u038A\u038C\u038E-\u03A1\u03A3-\u03F5\u03F7-\u0481\u048A-\u052F"
    "\u0531-\u0556\u10A0-\u10C5\u13A0-\u13F5\u13F8-\u13FD\u1C90-\u1CBA\u1CBD-\u1CBF\u1D00-\u1D2B\u1D6B-\u1D77"
    "\u1D79-\u1D9A\u1E00-\u1F15\u1F18-\u1F1D\u1F20-\u1F45\u1F48-\u1F4D\u1F50-\u1F57\u1F59\u1F5B\u1F5D\u1F5F-\u1F7D"
    "\u1F80-\u1FB4\u1FB6-\u1FBC\u1FBE\u1FC2-\u1FC4\u1FC6-\u1FCC\u1FD0-\u1FD3\u1FD6-\u1FDB\u1FE0-\u1FEC\u1FF2-\u1FF4"
    "\u1FF6-\u1FFC\u2102\u2107\u210A-\u2113\u2115\u2119-\u211D\u2124\u2126\u2128\u212A-\u212D\u212F-\u2134\u2139"
    "\u213C-\u213F\u2145-\u2149\u214E\u2183\u2184\u2C00-\u2C7B\u2C7E-\u2CE4\u2CEB-\u2CEE\u2CF2\u2CF3\uA640-\uA66D"
    "\uA680-\uA69B\uA722-\uA76F\uA771-\uA787\uA78B-\uA78E\uAB70-\uABBF\uFB00-\uFB06\uFB13-\uFB17\uFF21-\uFF3A"
    "\uFF41-\uFF5A\U00010400-\U0001044F\U000104B0-\U000104D3\U000104D8-\U000104FB\U00010C80-\U00010CB2"
    "\U00010CC0-\U00010CF2\U000118A0-\U000118DF\U0001E900-\U0001E943]+";

std::vector<PreTokenizer> make_pre_tokenizers() {
  return {
      {.names = {"gpt-2", "phi-2"}, .patterns = {kByteLevelPattern}},
      {.names = {"mpt", "olmo"}, .patterns = {kByteLevelPattern}, .nfc = true},
      {.names = {"smollm", "starcoder", "refact", "codeshell"}, .patterns = {kDigitPattern, kByteLevelPattern}},
      {.names = {"command-r"}, .patterns = {kDigitPattern, kByteLevelPattern}, .nfc = true},
      // Falcon's step for digits sees bytes in their spelling, and no merge crosses the cuts that it makes.
      {.names = {"falcon"},
       .patterns = {kPunctuationPattern, kByteLevelPattern, kThreeDigitsPattern},
       .published = {kPunctuationPattern, kByteLevelPattern, kDigitsPattern, kThreeDigitsPattern}},
      {.names = {"llama-bpe", "llama3", "llama-v3"},
       .patterns = {kLlama3Pattern},
       .ignore_merges = true,
       .adds_bos = true},
      {.names = {"smaug-bpe", "dbrx"}, .patterns = {kLlama3Pattern}},
      {.names = {"qwen2", "deepseek-r1-qwen"}, .patterns = {kQwen2Pattern}, .nfc = true},
      {.names = {"stablelm2"}, .patterns = {kQwen2Pattern}},
      {.names = {"gpt-4o"}, .patterns = {kO200kPattern}, .ignore_merges = true, .merges_make_every_token = true},
      {.names = {"tekken"}, .patterns = {kTekkenPattern}, .ignore_merges = true, .adds_bos = true},
      {.names = {"deepseek-coder"},
       .patterns = {kLineEndPattern, R"(\s?\p{L}+)", R"(\s?\p{P}+)", kDeepSeekCjkPattern, kDigitPattern}},
      {.names = {"deepseek-llm"},
       .patterns = {kLineEndPattern, kDeepSeekLettersPattern, kDeepSeekSignsPattern, R"(\s+$)", kDeepSeekCjkPattern,
                    kDigitsPattern},
       .published = {kLineEndPattern, kDeepSeekLettersPattern, kDeepSeekSignsPattern, R"(\s+$)", kDeepSeekCjkPattern,
                     kDigitPattern}},
  };
}

bool has_llama3_vocabulary(const Metadata& metadata) {
  constexpr std::size_t kEndOfTurn = 128009;
  const Metadata::Strings* tokens = metadata.strings(kTokensKey);
  return tokens != nullptr && tokens->size() > kEndOfTurn && (*tokens)[kEndOfTurn] == "<|eot_id|>";
}

}  // namespace

std::span<const PreTokenizer> pre_tokenizers() {
  static const std::vector<PreTokenizer> kAll = make_pre_tokenizers();
  return kAll;
}

const PreTokenizer& pre_tokenizer_named(std::string_view name) {
  std::string known;
  for (const PreTokenizer& candidate : pre_tokenizers()) {
    if (std::ranges::find(candidate.names, name) != candidate.names.end()) return candidate;
    for (const std::string_view other : candidate.names) known.append(known.empty() ? "" : ", ").append(other);
  }
  fail(ErrorKind::kUnsupportedModel, "its pre-tokenizer \"{:.80}\" is not supported; these are: {}", name, known);
}

const PreTokenizer& pre_tokenizer_of(const Metadata& metadata) {
  const std::string name = metadata.string(kPreKey).value_or("default");
  if (name != "default") return pre_tokenizer_named(name);
  const std::string architecture = metadata.string("general.architecture").value_or("");
  if (architecture == "gpt2" || architecture == "opt") return pre_tokenizer_named("gpt-2");
  if (architecture == "falcon") return pre_tokenizer_named(architecture);
  if (architecture.starts_with("qwen")) return pre_tokenizer_named("qwen2");
  if (architecture == "gpt-oss") return pre_tokenizer_named("gpt-4o");
  if (has_llama3_vocabulary(metadata)) return pre_tokenizer_named("llama-bpe");
  fail(ErrorKind::kUnsupportedModel,
       "it names no pre-tokenizer in {}, and the architecture \"{:.80}\" does not imply one; convert the model again "
       "with `pi prepare`, or download a newer file",
       kPreKey, architecture);
}

}  // namespace powerinfer::tokenizing
