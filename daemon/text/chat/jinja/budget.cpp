#include "daemon/text/chat/jinja/budget.hpp"

#include <algorithm>

namespace powerinfer::jinja {
namespace {

thread_local Budget* active_budget = nullptr;

}  // namespace

Budget::Budget(Limits limits) : limits_(limits) { active_budget = this; }

Budget::~Budget() { active_budget = nullptr; }

void Budget::spend(std::size_t steps) {
  Budget* const budget = active_budget;
  if (budget == nullptr) return;
  budget->steps_ += steps;
  if (budget->steps_ > budget->limits_.steps)
    fail(ErrorKind::kTooLarge, "rendering takes more than {} steps", budget->limits_.steps);
}

void Budget::take_memory(std::size_t bytes) {
  Budget* const budget = active_budget;
  if (budget == nullptr) return;
  if (bytes > budget->limits_.memory_bytes - budget->memory_bytes_)
    fail(ErrorKind::kTooLarge, "rendering needs more than {} MiB of memory", budget->limits_.memory_bytes >> 20);
  spend(bytes / 256);
  budget->memory_bytes_ += bytes;
}

void Budget::return_memory(std::size_t bytes) noexcept {
  if (active_budget != nullptr) active_budget->memory_bytes_ -= std::min(bytes, active_budget->memory_bytes_);
}

Nesting::Nesting(int& depth, int limit) : depth_(depth) {
  if (depth_ >= limit) refuse("it nests more than {} levels deep", limit);
  ++depth_;
}

}  // namespace powerinfer::jinja
