#pragma once

#include <filesystem>
#include <string_view>

// The user's state folder, which holds the last conversation and the log of a daemon that pi started.
namespace powerinfer::client {

// Makes the folder if it is missing, for its owner alone.
std::filesystem::path require_state_folder();

// Writes a file of mode 0600 there. A reader sees the old content or the new, never a mixture.
void replace_state_file(std::string_view name, std::string_view content);

}  // namespace powerinfer::client
