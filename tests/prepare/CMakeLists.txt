powerinfer_test(prepare_test prepare)
# For the fake hub's checksums.
target_link_libraries(test_support PRIVATE OpenSSL::Crypto)
