# Unlike the tests themselves, their arithmetic is worth optimising.
powerinfer_library(engine_reference PUBLIC prepare model)
target_compile_options(engine_reference PRIVATE $<IF:${POWERINFER_SANITIZED},-O1,-O2>)
