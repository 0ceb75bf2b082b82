#pragma once

#include <powerinfer_backend.h>

#include <map>
#include <set>
#include <string>

#include "daemon/model/gguf.hpp"

namespace powerinfer {

// Hands out a file's tensors by name and shape, and notices those that nobody asked for.
class TensorCatalog {
 public:
  explicit TensorCatalog(const Gguf& gguf);

  bool has(const std::string& name) const { return tensors_.contains(name); }
  std::uint32_t rows(const std::string& name) const;
  pi_tensor take(const std::string& name, std::uint32_t columns, std::uint32_t rows);
  // For a vector that is cut or joined, which blocks would not allow.
  pi_tensor take_unquantised(const std::string& name, std::uint32_t columns, std::uint32_t rows);
  pi_tensor take_stack(const std::string& name, std::uint32_t columns, std::uint32_t rows, std::uint32_t experts);
  // Ignoring a tensor would run another model than the file's.
  void require_all_taken() const;

 private:
  const Tensor& find(const std::string& name) const;

  std::map<std::string, const Tensor*> tensors_;
  std::set<std::string> taken_;
};

}  // namespace powerinfer
