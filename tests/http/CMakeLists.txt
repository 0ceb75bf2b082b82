# scripts/test installs the clients that these use.
foreach(suite openai llama transport constraints classic tools reasoning caches)
  add_test(NAME ${suite}_http_test WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
           COMMAND ${PROJECT_SOURCE_DIR}/build/python/bin/python -B -m unittest test_${suite})
  set_tests_properties(${suite}_http_test PROPERTIES TIMEOUT 900 ENVIRONMENT POWERINFER_BUILD=${PROJECT_BINARY_DIR})
endforeach()
