powerinfer_library(client PUBLIC caches PRIVATE ${POWERINFER_CLIENT_LIBRARIES})

add_executable(pi main.cpp)
target_link_libraries(pi PRIVATE client CLI11::CLI11)
# Debian has another program called pi.
powerinfer_program(pi ALSO powerinfer)

add_subdirectory(classic)
