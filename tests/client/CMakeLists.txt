powerinfer_test(client_test client Threads::Threads)
add_dependencies(client_test pi)
