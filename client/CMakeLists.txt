powerinfer_library(client PUBLIC protocol PRIVATE PkgConfig::editline)
