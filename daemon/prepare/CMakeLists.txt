powerinfer_library(prepare PUBLIC store PRIVATE text CURL::libcurl OpenSSL::Crypto Threads::Threads)
