# Each library depends only on those above it here.
add_subdirectory(model)
add_subdirectory(store)
