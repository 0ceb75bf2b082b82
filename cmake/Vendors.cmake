# What the builds of plugins/cuda and plugins/rocm share. `vendor` is cuda or rocm.

set(POWERINFER_PCI_DEVICES /sys/bus/pci/devices CACHE PATH "Where to look for GPUs")
mark_as_advanced(POWERINFER_PCI_DEVICES)
set(device_compiler_log ${PROJECT_BINARY_DIR}/device-compilers.log)

# Sets `maker` to NVIDIA or AMD if the machine has a display controller of that vendor's, and otherwise empties it.
function(find_gpu maker vendor)
  set(cuda_maker NVIDIA)
  set(cuda_id 0x10de)
  set(rocm_maker AMD)
  set(rocm_id 0x1002)
  set(${maker} "" PARENT_SCOPE)
  file(GLOB devices ${POWERINFER_PCI_DEVICES}/*)
  foreach(device ${devices})
    if(EXISTS ${device}/vendor AND EXISTS ${device}/class)
      file(STRINGS ${device}/vendor id)
      file(STRINGS ${device}/class class)
      if(id STREQUAL ${vendor}_id AND class MATCHES "^0x03")
        set(${maker} ${${vendor}_maker} PARENT_SCOPE)
      endif()
    endif()
  endforeach()
endfunction()

# Says why a plugin cannot be built: as an error if it was demanded, and as a warning if it has a GPU here, or if LOUDLY.
function(skip_vendor vendor why)
  string(TOUPPER POWERINFER_${vendor} option)
  find_gpu(maker ${vendor})
  if(NOT ${option} STREQUAL "AUTO")
    message(FATAL_ERROR "${option} demands the ${vendor} plugin, but ${why}.")
  elseif(maker)
    message(WARNING "This machine's ${maker} GPU will not be used: ${why}. Then build again.")
  elseif("LOUDLY" IN_LIST ARGN)
    message(WARNING "The ${vendor} plugin will not be built: ${why}.")
  else()
    message(STATUS "The ${vendor} plugin will not be built: ${why}")
  endif()
endfunction()

function(device_flags flags vendor)
  set(${flags} -std=c++17 -O3 -I${PROJECT_SOURCE_DIR} -I${PROJECT_SOURCE_DIR}/plugins/include
               "-DPOWERINFER_VENDOR_HEADER=\"plugins/${vendor}/vendor.hpp\"" PARENT_SCOPE)
endfunction()

# Whether the command in the other arguments compiles a kernel.
function(try_device_compiler accepted vendor)
  device_flags(flags ${vendor})
  execute_process(COMMAND ${ARGN} ${flags} -c ${PROJECT_SOURCE_DIR}/plugins/runtime/empty_kernel.cpp -o trial${CMAKE_CXX_OUTPUT_EXTENSION}
                  WORKING_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR} RESULT_VARIABLE status OUTPUT_QUIET ERROR_VARIABLE errors)
  string(COMPARE EQUAL "${status}" 0 compiled)
  if(NOT compiled)
    list(JOIN ARGN " " command)
    file(APPEND ${device_compiler_log} "${command}\n${errors}\n")
  endif()
  set(${accepted} ${compiled} PARENT_SCOPE)
endfunction()

# Links the vendor's driver into `target`, with the kernels in the other arguments.
function(link_vendor target vendor)
  get_target_property(compile ${vendor}_driver POWERINFER_COMPILE)
  device_flags(flags ${vendor})
  foreach(source ${PROJECT_SOURCE_DIR}/plugins/runtime/empty_kernel.cpp ${ARGN})
    get_filename_component(name ${source} NAME_WE)
    set(object ${CMAKE_CURRENT_BINARY_DIR}/${target}.${name}${CMAKE_CXX_OUTPUT_EXTENSION})
    add_custom_command(OUTPUT ${object} COMMAND ${compile} ${flags} -MD -MF ${object}.d -c ${source} -o ${object}
                       DEPENDS ${source} DEPFILE ${object}.d COMMENT "Building ${name} for ${vendor}" VERBATIM)
    target_sources(${target} PRIVATE ${object})
  endforeach()
  target_link_libraries(${target} PRIVATE ${vendor}_driver)
endfunction()

# Makes the targets VENDOR_driver and VENDOR_plugin. COMPILE is the command for device code, and LIBRARY the runtime.
function(add_vendor vendor)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "LIBRARY" "COMPILE;ARCHITECTURES")
  list(JOIN arg_ARCHITECTURES " " architectures)
  message(STATUS "Building the ${vendor} plugin for ${architectures}")
  add_library(${vendor}_driver OBJECT ${PROJECT_SOURCE_DIR}/plugins/runtime/driver.cpp)
  set_target_properties(${vendor}_driver PROPERTIES POSITION_INDEPENDENT_CODE ON POWERINFER_COMPILE "${arg_COMPILE}")
  target_compile_definitions(${vendor}_driver PRIVATE POWERINFER_RUNTIME_HEADER="plugins/${vendor}/runtime.hpp"
                                                      POWERINFER_ARCHITECTURES="${architectures}")
  target_link_libraries(${vendor}_driver PUBLIC ${arg_LIBRARY})
  gpu_plugin(${vendor})
  link_vendor(${vendor}_plugin ${vendor} ${gpu_kernel_sources})
endfunction()
