powerinfer_test(placement_test placement engine_harness ${CMAKE_DL_LIBS})
target_compile_definitions(placement_test PRIVATE SANITIZED=${POWERINFER_SANITIZED})
add_dependencies(placement_test cpu_plugin emulated_plugin)
set_tests_properties(placement_test PROPERTIES COST 90)
# The plugin exports nothing but its C interface.
target_sources(placement_test PRIVATE ${PROJECT_SOURCE_DIR}/plugins/cpu/pager.cpp)
