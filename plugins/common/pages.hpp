#pragma once

#include <cstddef>

// Memory straight from the system.
namespace powerinfer {

std::size_t page_bytes();
std::size_t installed_memory();

// Zeroed, and provided as it is touched. Null if the system refuses.
void* take_pages(std::size_t bytes);
void give_back_pages(void* start, std::size_t bytes);
// Only a hint.
void prefer_huge_pages(void* start, std::size_t bytes);

// Takes these pages of a mapped file out of the process's memory. Reading them again brings them back.
void release_pages(const void* start, std::size_t bytes);
// That, and makes them the first that the system frees.
void evict_pages(const void* start, std::size_t bytes);
// Starts to read them from the file, and does not wait.
void request_pages(const void* start, std::size_t bytes);

}  // namespace powerinfer
