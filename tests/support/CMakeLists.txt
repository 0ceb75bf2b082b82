powerinfer_library(test_support PUBLIC store GTest::gmock PRIVATE OpenSSL::Crypto)
target_compile_options(test_support PRIVATE -O0)
target_compile_definitions(test_support PRIVATE SOURCE_FOLDER="${PROJECT_SOURCE_DIR}" BUILD_FOLDER="${PROJECT_BINARY_DIR}")
