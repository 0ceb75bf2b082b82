# Other presets only describe these sources, for clang-tidy and editors.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(fuzz_targets OBJECT EXCLUDE_FROM_ALL ${sources})
target_link_libraries(fuzz_targets PUBLIC serve spdlog::spdlog GTest::gmock)
if(NOT POWERINFER_SANITIZE MATCHES fuzzer)
  return()
endif()

set(fixtures chat/rendering daemon/scripted_model engine/reference/matrices engine/harness/tiny_model prepare/fixtures
             support/files text/vocabularies)
list(TRANSFORM fixtures REPLACE ".+" "../\\0.cpp")
target_sources(fuzz_targets PRIVATE ${fixtures})
target_compile_definitions(fuzz_targets PRIVATE SOURCE_FOLDER="${PROJECT_SOURCE_DIR}" BUILD_FOLDER="${PROJECT_BINARY_DIR}")
target_compile_options(fuzz_targets PRIVATE -fno-sanitize=undefined)
# These should not guide the search, or are here only for daemon_test, which .ci/run takes from this build too.
foreach(target fuzz_targets cpu_portable cpu_avx2 cpu_avx512 emulated_plugin emulated_plugin_kernels emulated_driver
               emulated_fibers sparsify client pi daemon_test test_support engine_harness engine_reference)
  if(TARGET ${target})
    target_compile_options(${target} PRIVATE -fno-sanitize=fuzzer-no-link)
  endif()
endforeach()
# Clang 14 cannot add this one check to coroutines.
set_source_files_properties(${PROJECT_SOURCE_DIR}/daemon/serve/server.cpp ${PROJECT_SOURCE_DIR}/gateway/gateway.cpp
                            TARGET_DIRECTORY serve gateway PROPERTIES COMPILE_OPTIONS -fno-sanitize=function)

add_executable(fuzzer)
target_link_libraries(fuzzer PRIVATE fuzz_targets)
# At fixed addresses, the comparisons that guide a seeded run are more alike each time.
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer -no-pie)
add_dependencies(fuzzer cpu_plugin)
