# A static library of the sources in the current folder, in its FOLDERS, and in its folders for this system.
function(powerinfer_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "FOLDERS;PUBLIC;PRIVATE")
  list(APPEND arg_FOLDERS ${POWERINFER_SYSTEM_FOLDERS})
  list(TRANSFORM arg_FOLDERS APPEND "/*.cpp")
  file(GLOB sources CONFIGURE_DEPENDS *.cpp ${arg_FOLDERS})
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()

# Gives `target` a header made from `template`, in which @STEM@ stands for the text of each file that matches `pattern`.
function(powerinfer_embed target template header pattern)
  file(GLOB files CONFIGURE_DEPENDS ${pattern})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
  foreach(file IN LISTS files)
    cmake_path(GET file STEM stem)
    file(READ ${file} ${stem})
  endforeach()
  configure_file(${template} generated/${header} @ONLY)
  target_include_directories(${target} SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
endfunction()

# Finishes one of the product's programs, which ALSO goes by other names.
function(powerinfer_program target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "ALSO")
  set(alias create_symlink ${target})
  if(WIN32)
    target_sources(${target} PRIVATE ${PROJECT_SOURCE_DIR}/packaging/windows/program.rc)
    # Every thread gets as much stack as on Linux, for which the limits on nesting are set.
    target_link_options(${target} PRIVATE LINKER:--stack,8388608)
    set(alias create_hardlink $<TARGET_FILE:${target}>)
  endif()
  foreach(name ${arg_ALSO})
    add_custom_command(TARGET ${target} POST_BUILD
      COMMAND ${CMAKE_COMMAND} -E ${alias} $<TARGET_FILE_DIR:${target}>/${name}${CMAKE_EXECUTABLE_SUFFIX})
  endforeach()
endfunction()

# One GoogleTest program, of the sources in the current folder. The other arguments are libraries.
function(powerinfer_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE test_support GTest::gmock_main ${ARGN})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  # Optimising test bodies costs more build time than it saves in running them, and UBSan doubles it.
  target_compile_options(${name} PRIVATE -O0 $<${POWERINFER_SANITIZED}:-fno-sanitize=undefined>)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES TIMEOUT 900)
endfunction()
