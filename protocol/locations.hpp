#pragma once

#include <filesystem>
#include <optional>
#include <string>

// Where the client and the daemon find each other and their files.
namespace powerinfer {

// The variable's value; an empty one counts as unset.
std::optional<std::string> environment(const char* name);

std::filesystem::path user_state_folder();
std::filesystem::path user_config_file();
std::filesystem::path user_models_folder();
std::filesystem::path user_socket_path();
std::filesystem::path system_socket_path();
// The folder that holds the running program.
std::filesystem::path program_folder();

}  // namespace powerinfer
