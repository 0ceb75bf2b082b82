if(APPLE OR NOT TARGET metal_host)
  return()
endif()

set(generated ${PROJECT_BINARY_DIR}/plugins/metal)
set(plugins ${PROJECT_BINARY_DIR}/tests/metal_plugins)

emulated_fiber_objects(metal_shim_kernels shim/kernels.cpp)
target_include_directories(metal_shim_kernels PRIVATE shim ${generated})
# A load that Metal would want better aligned is a trap.
target_compile_options(metal_shim_kernels PRIVATE -fno-strict-aliasing -Wno-unknown-pragmas -Wdouble-promotion
                                                  -fsanitize=alignment -fsanitize-undefined-trap-on-error)

# The real plugin, over a Metal and an Objective-C runtime of our own. No daemon finds it unless it is told where.
add_library(metal_shim MODULE shim/commands.cpp shim/device.cpp shim/folder.cpp shim/objects.cpp shim/resources.cpp)
target_compile_options(metal_shim PRIVATE -O0)
target_link_libraries(metal_shim PRIVATE metal_host)
link_fibers(metal_shim metal_shim_kernels)
target_link_options(metal_shim PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/plugins/runtime/exports.map
                                       LINKER:-z,nodelete)
set_target_properties(metal_shim PROPERTIES PREFIX "" OUTPUT_NAME metal LIBRARY_OUTPUT_DIRECTORY ${plugins})
add_custom_command(TARGET metal_shim POST_BUILD VERBATIM
                   COMMAND ${CMAKE_COMMAND} -E create_symlink $<TARGET_FILE:cpu_plugin> ${plugins}/cpu.so)

target_sources(conformance_test PRIVATE stacks_test.cpp)
add_test(NAME metal_conformance COMMAND conformance_test --plugin=$<TARGET_FILE:metal_shim> --gtest_brief=1)
set_tests_properties(metal_conformance PROPERTIES TIMEOUT 900)

function(metal_python_test name)
  add_test(NAME metal_${name} COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/${name}_test.py)
  set_tests_properties(metal_${name} PROPERTIES TIMEOUT 900 ENVIRONMENT
                       "POWERINFER_BUILD=${PROJECT_BINARY_DIR};PYTHONPATH=${PROJECT_SOURCE_DIR}/scripts;${ARGN}")
endfunction()

metal_python_test(plugin)
find_program(CLANG clang)
if(CLANG)
  metal_python_test(language POWERINFER_CLANG=${CLANG})
else()
  message(STATUS "clang is not installed, so the Metal kernels' address spaces will not be checked")
endif()
