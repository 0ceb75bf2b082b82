if(NOT MSVC)
  add_subdirectory(common)
  add_subdirectory(cpu)
endif()

# Each GPU plugin is the same host code and the same kernels, over its vendor's driver.
file(GLOB gpu_host_sources CONFIGURE_DEPENDS gpu/*.cpp)
file(GLOB gpu_kernel_sources CONFIGURE_DEPENDS gpu/kernels/*.cpp)
add_library(gpu_host OBJECT EXCLUDE_FROM_ALL ${gpu_host_sources})
set_target_properties(gpu_host PROPERTIES POSITION_INDEPENDENT_CODE ON)

# Makes the target NAME_plugin, which still lacks its driver and kernels.
function(gpu_plugin name)
  add_library(${name}_plugin MODULE $<TARGET_OBJECTS:gpu_host>)
  target_link_libraries(${name}_plugin PRIVATE Threads::Threads)
  set_target_properties(${name}_plugin PROPERTIES PREFIX "" OUTPUT_NAME ${name}
                                                  LIBRARY_OUTPUT_DIRECTORY ${POWERINFER_PLUGIN_DIR})
  # It is never unloaded: the threads of a hung device go on running its code.
  if(WIN32)
    target_sources(${name}_plugin PRIVATE ${PROJECT_SOURCE_DIR}/plugins/runtime/windows/stay_loaded.cpp)
    return()
  endif()
  set(exports ${PROJECT_SOURCE_DIR}/plugins/runtime/exports.map)
  target_link_options(${name}_plugin PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
  set_target_properties(${name}_plugin PROPERTIES LINK_DEPENDS ${exports})
  if(NOT POWERINFER_SANITIZE)
    target_link_options(${name}_plugin PRIVATE LINKER:--no-undefined)
  endif()
endfunction()

if(NOT WIN32 AND NOT APPLE)
  add_subdirectory(emulated)
endif()

include(${PROJECT_SOURCE_DIR}/cmake/Vendors.cmake)
foreach(vendor cuda rocm)
  string(TOUPPER POWERINFER_${vendor} option)
  if(${option})
    add_subdirectory(${vendor})
  endif()
  # The daemon would go on loading what an earlier build left.
  if(NOT TARGET ${vendor}_driver AND NOT MINGW)
    file(REMOVE ${POWERINFER_PLUGIN_DIR}/${vendor}${CMAKE_SHARED_MODULE_SUFFIX})
  endif()
endforeach()

add_subdirectory(metal)
