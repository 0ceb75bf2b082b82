powerinfer_library(text PUBLIC model PRIVATE PkgConfig::pcre2 PkgConfig::utf8proc)
