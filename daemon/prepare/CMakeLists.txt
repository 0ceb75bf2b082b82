powerinfer_library(prepare FOLDERS families PUBLIC store caches PRIVATE text CURL::libcurl platform_crypto Threads::Threads)
