#include "plugins/cpu/memory.hpp"

#include <sys/mman.h>

#include <string>

#include "plugins/cpu/failure.hpp"

namespace powerinfer::cpu {

Memory::Memory(std::size_t bytes) : bytes_(bytes) {
  if (bytes == 0) return;
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) {
    throw Failure(PI_OUT_OF_MEMORY, "the system refused " + std::to_string(bytes) +
                                        " bytes of memory; unload a model, or lower --batch-size or --context");
  }
  data_ = data;
  madvise(data_, bytes, MADV_HUGEPAGE);
}

Memory::~Memory() {
  if (data_ != nullptr) munmap(data_, bytes_);
}

}  // namespace powerinfer::cpu
