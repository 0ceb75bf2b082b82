powerinfer_library(prepare PUBLIC store PRIVATE CURL::libcurl OpenSSL::Crypto Threads::Threads)
