# scripts/test installs NumPy.
foreach(suite logits ollama preparing)
  add_test(NAME architecture_${suite}_test WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
           COMMAND ${PROJECT_SOURCE_DIR}/build/python/bin/python -B -m unittest ${suite}_test)
  set_tests_properties(architecture_${suite}_test PROPERTIES TIMEOUT 900 ENVIRONMENT
                       "POWERINFER_BUILD=${PROJECT_BINARY_DIR};PYTHONPATH=${PROJECT_SOURCE_DIR}/scripts")
endforeach()
