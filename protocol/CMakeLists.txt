powerinfer_library(protocol PUBLIC fmt::fmt PRIVATE simdjson::simdjson PkgConfig::utf8proc)
target_compile_definitions(protocol PUBLIC POWERINFER_VERSION="${PROJECT_VERSION}")
