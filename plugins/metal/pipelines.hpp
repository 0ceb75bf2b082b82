#pragma once

#include <mutex>
#include <string>
#include <unordered_map>

#include "plugins/metal/objc.hpp"

namespace powerinfer::metal {

// The kernels, for one MTLDevice. Each becomes a pipeline on first use, since a model needs few of the weight types.
// Any thread may use it.
class Pipelines {
 public:
  explicit Pipelines(objc::Id device) : device_(device) {}

  objc::Id operator[](const std::string& kernel);

 private:
  objc::Id device_;
  std::mutex compiling_;
  objc::Owned library_;
  std::unordered_map<std::string, objc::Owned> pipelines_;
};

}  // namespace powerinfer::metal
