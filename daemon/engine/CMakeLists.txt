powerinfer_library(engine PUBLIC model backend)
