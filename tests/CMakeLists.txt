find_package(GTest REQUIRED CONFIG)

add_subdirectory(support)
add_subdirectory(client)
add_subdirectory(text)
add_subdirectory(chat)
add_subdirectory(prepare)
add_subdirectory(engine)
add_subdirectory(daemon)
