#pragma once

#include <cstdint>

namespace powerinfer::tokenizing {

constexpr const char* kModelKey = "tokenizer.ggml.model";
constexpr const char* kPreKey = "tokenizer.ggml.pre";
constexpr const char* kTokensKey = "tokenizer.ggml.tokens";
constexpr const char* kTypesKey = "tokenizer.ggml.token_type";
constexpr const char* kScoresKey = "tokenizer.ggml.scores";
constexpr const char* kMergesKey = "tokenizer.ggml.merges";
constexpr const char* kBosKey = "tokenizer.ggml.bos_token_id";
constexpr const char* kEosKey = "tokenizer.ggml.eos_token_id";
constexpr const char* kEosListKey = "tokenizer.ggml.eos_token_ids";  // Ollama's
constexpr const char* kEotKey = "tokenizer.ggml.eot_token_id";
constexpr const char* kEomKey = "tokenizer.ggml.eom_token_id";
constexpr const char* kUnknownKey = "tokenizer.ggml.unknown_token_id";
constexpr const char* kPaddingKey = "tokenizer.ggml.padding_token_id";
constexpr const char* kAddBosKey = "tokenizer.ggml.add_bos_token";
constexpr const char* kAddEosKey = "tokenizer.ggml.add_eos_token";
constexpr const char* kAddSpaceKey = "tokenizer.ggml.add_space_prefix";
constexpr const char* kChatTemplateKey = "tokenizer.chat_template";

// What Hugging Face tokenizers say and GGUF has no key for.
constexpr const char* kEndTokensKey = "powerinfer.end_token_ids";
constexpr const char* kStripLeftKey = "powerinfer.lstrip_token_ids";
constexpr const char* kStripRightKey = "powerinfer.rstrip_token_ids";
constexpr const char* kPrependSchemeKey = "powerinfer.prepend_scheme";

// The values of kModelKey.
constexpr const char* kSentencePieceModel = "llama";
constexpr const char* kByteLevelModel = "gpt2";

// The numbers are GGUF's and SentencePiece's.
enum class TokenType : std::uint8_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

}  // namespace powerinfer::tokenizing
