function(emulated_objects name)
  add_library(${name} OBJECT ${ARGN})
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_link_libraries(${name} PRIVATE Boost::context)
endfunction()

# Code that runs on fibers is optimised in every kind of build. ThreadSanitizer does not watch it: a stream's fibers share
# one thread, so it would find no race among them, and take ten times as long.
function(emulated_fiber_objects name)
  emulated_objects(${name} ${ARGN})
  target_compile_options(${name} PRIVATE -O2 -fno-plt)
  if(POWERINFER_SANITIZE MATCHES "thread")
    target_compile_options(${name} PRIVATE -fno-sanitize=thread)
  elseif(POWERINFER_SANITIZE)
    target_compile_options(${name} PRIVATE -O1)
  endif()
endfunction()

emulated_objects(emulated_driver device.cpp memory.cpp queue.cpp settings.cpp streams.cpp)
emulated_objects(emulated_stacks mapping.cpp stacks.cpp)
emulated_fiber_objects(emulated_fibers fibers.cpp shared_variables.cpp)
emulated_objects(emulated_before_kernels before_kernels.cpp)
emulated_objects(emulated_after_kernels after_kernels.cpp)

# Links the fibers into `target`, with the object library whose kernels they run.
function(link_fibers target kernels)
  # shared_variables.hpp needs this order. The kernels come late so that the linker prefers plainer inline functions.
  target_link_libraries(${target} PRIVATE emulated_stacks emulated_fibers emulated_before_kernels ${kernels}
                                          emulated_after_kernels Boost::context Threads::Threads)
endfunction()

# Links the emulated device into `target`, with the kernels in the other arguments.
function(link_emulated_device target)
  emulated_fiber_objects(${target}_kernels ${ARGN})
  target_compile_definitions(${target}_kernels PRIVATE POWERINFER_VENDOR_HEADER="plugins/emulated/vendor.hpp")
  target_compile_options(${target}_kernels PRIVATE -fno-strict-aliasing)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    target_compile_options(${target}_kernels PRIVATE -mavx2 -mfma -mf16c)
  endif()
  target_link_libraries(${target} PRIVATE emulated_driver)
  link_fibers(${target} ${target}_kernels)
endfunction()

gpu_plugin(emulated)
link_emulated_device(emulated_plugin ${gpu_kernel_sources})
