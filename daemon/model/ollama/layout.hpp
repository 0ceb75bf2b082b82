#pragma once

#include <string_view>

#include "daemon/model/gguf.hpp"

// Ollama's converter has keys and tensor names of its own for Gemma 3 and gpt-oss. It leaves out settings that Ollama's
// engine knows by heart, and the chat template, which Ollama keeps in another language.
namespace powerinfer::ollama {

std::string_view usual_architecture(std::string_view name);

// Gives such a model the usual keys and names, and drops its image encoder. Any other model stays as it is.
void to_usual_layout(Gguf& gguf);

}  // namespace powerinfer::ollama
