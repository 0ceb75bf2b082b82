if(NOT APPLE AND NOT (POWERINFER_TESTS AND TARGET emulated_fibers AND NOT CMAKE_CROSSCOMPILING))
  return()
endif()

# Metal compiles one text at run time, and can include none of our files. The shim compiles the same text.
set(source "#include <metal_stdlib>\nusing namespace metal;\n")
foreach(name arguments.hpp common.metal pieces.metal formats.metal super_blocks.metal rows.metal products.metal
             feed_forward.metal experts.metal cache.metal attention.metal entries.metal)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS kernels/${name})
  file(READ kernels/${name} text)
  string(REPLACE "#pragma once" "" text "${text}")
  string(APPEND source "#line 1 \"plugins/metal/kernels/${name}\"\n${text}")
endforeach()
# Loops that are unrolled have an index, and a range would bring a reference without an address space.
file(CONFIGURE OUTPUT kernels.metal @ONLY
     CONTENT "// NOLINTBEGIN(modernize-loop-convert)\n@source@// NOLINTEND(modernize-loop-convert)\n")
configure_file(source.cpp.in source.cpp @ONLY)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(metal_host OBJECT ${sources} ${CMAKE_CURRENT_BINARY_DIR}/source.cpp)
set_target_properties(metal_host PROPERTIES POSITION_INDEPENDENT_CODE ON)

if(APPLE)
  add_library(metal_plugin MODULE apple/runtime.cpp)
  target_link_libraries(metal_plugin PRIVATE metal_host)
  set_target_properties(metal_plugin PROPERTIES PREFIX "" OUTPUT_NAME metal
                                                LIBRARY_OUTPUT_DIRECTORY ${POWERINFER_PLUGIN_DIR})
else()
  # Only the shim's tests use it, and they spend their time in the kernels.
  target_compile_options(metal_host PRIVATE -O0)
endif()
