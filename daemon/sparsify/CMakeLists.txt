powerinfer_library(sparsify PUBLIC prepare engine PRIVATE chat Eigen3::Eigen Threads::Threads)
# Eigen is slow to compile, and far too slow to run unless it is optimised.
set_source_files_properties(decompositions.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS
                            "-O2;-g0;-fno-sanitize=all;-Wno-maybe-uninitialized;-Wno-unknown-warning-option")
powerinfer_embed(sparsify texts/texts.hpp.in calibration_texts.hpp texts/*.txt)
