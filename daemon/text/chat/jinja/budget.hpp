#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "protocol/error.hpp"

namespace powerinfer::jinja {

constexpr std::size_t kMaxSourceBytes = std::size_t{1} << 20;
constexpr std::size_t kMaxNameBytes = 128;
constexpr std::size_t kMaxTextBytes = std::size_t{32} << 20;
constexpr std::int64_t kMaxRangeItems = 100000;
// These keep every recursion, that of destructors too, well within a thread's stack.
constexpr int kMaxSyntaxDepth = 64;
constexpr int kMaxExpressionHeight = 200;
constexpr int kMaxValueDepth = 64;
constexpr int kMaxRenderDepth = 400;

// For a template that is wrong, or that needs more of Jinja than there is here.
template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorKind::kUnsupportedModel, format, std::forward<Args>(args)...);
}

struct Limits {
  std::size_t steps = 20'000'000;
  std::size_t memory_bytes = std::size_t{512} << 20;
};

// While it lives, this thread's work and memory count against the limits, and passing one throws too_large. It
// belongs to the thread so that allocators reach it, and no operation can forget to pay for its memory.
class Budget {
 public:
  explicit Budget(Limits limits);
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();

  static void spend(std::size_t steps = 1);
  // For bytes that are copied or compared in bulk.
  static void spend_on_copy(std::size_t bytes) { spend(1 + bytes / 64); }
  // For bytes that are looked at one by one.
  static void spend_on_scan(std::size_t bytes) { spend(1 + bytes / 8); }
  static void take_memory(std::size_t bytes);
  static void return_memory(std::size_t bytes) noexcept;

 private:
  Limits limits_;
  std::size_t steps_ = 0;
  std::size_t memory_bytes_ = 0;
};

template <class Type>
struct Metered {
  using value_type = Type;

  Metered() = default;
  template <class Other>
  Metered(const Metered<Other>& /*other*/) {}

  Type* allocate(std::size_t count) {
    Budget::take_memory(count * sizeof(Type));
    return std::allocator<Type>().allocate(count);
  }
  void deallocate(Type* items, std::size_t count) noexcept {
    Budget::return_memory(count * sizeof(Type));
    std::allocator<Type>().deallocate(items, count);
  }
  bool operator==(const Metered&) const = default;
};

template <class Type>
using MeteredVector = std::vector<Type, Metered<Type>>;

// One level of a recursion, for as long as it lives.
class Nesting {
 public:
  Nesting(int& depth, int limit);
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() { --depth_; }

 private:
  int& depth_;
};

}  // namespace powerinfer::jinja
