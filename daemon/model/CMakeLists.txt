powerinfer_library(model FOLDERS architectures ollama PUBLIC protocol PRIVATE PkgConfig::libzip)
powerinfer_embed(model ollama/templates.hpp.in ollama_templates.hpp ollama/*.jinja)
