powerinfer_library(caches PUBLIC protocol)
