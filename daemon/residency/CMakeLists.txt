powerinfer_library(residency PUBLIC engine store chat PRIVATE spdlog::spdlog)
