#include "daemon/placement/placed_engine.hpp"

#include <algorithm>
#include <numeric>

#include "protocol/sizes.hpp"

namespace powerinfer {
namespace {

constexpr std::uint64_t kFirstReviewTokens = 32;
// A new hot set must spare the host this share of its reading, and repay its upload within so many tokens.
constexpr double kLeastSaving = 0.07;
constexpr double kPaybackTokens = 4096;

// What the host would have read of the neurons, for an average token.
double cold_bytes(const Graph& graph, const Placement& placement, const Activations& activations) {
  double bytes = 0;
  std::size_t layer = 0;
  for (std::size_t i = 0; i < graph.ops.size(); ++i) {
    if (!is_sparse_network(graph.ops[i])) continue;
    const auto counts =
        std::span(activations.counts).subspan(graph.ops[i].feed_forward.first_counter, graph.dimensions.units());
    const std::uint64_t tokens = activations.tokens[layer++];
    if (placement.side_of(i) == kDevice || tokens == 0) continue;
    std::uint64_t cold = std::accumulate(counts.begin(), counts.end(), std::uint64_t{0});
    for (const std::uint32_t neuron : placement.hot[i]) cold -= counts[neuron];
    bytes += static_cast<double>(cold * unit_bytes(graph, graph.ops[i])) / static_cast<double>(tokens);
  }
  return bytes;
}

// Whether it matters which neurons are popular.
bool chooses_neurons(const Graph& graph, const PlacementOptions& options, const Placement& placement) {
  const std::uint64_t hot = hot_neurons(graph, placement);
  return options.strategy == Strategy::kBenefit && std::ranges::any_of(graph.ops, is_sparse_network) && hot != 0 &&
         hot != all_neurons(graph.dimensions);
}

}  // namespace

PlacedEngine::PlacedEngine(const Graph& graph, const Device& host, const PlacementOptions& options,
                           const Profile& profile, Backing backing)
    : graph_(graph),
      options_(options),
      profile_problem_(profile.problem),
      popularity_(graph.dimensions, profile),
      engine_(graph, host, options.batch_size, backing),
      review_tokens_(kFirstReviewTokens) {}

std::uint64_t PlacedEngine::wanted_bytes(const Device& device, std::uint64_t most) const {
  return Planner(graph_, options_, DeviceTraits::of(device)).wanted_bytes(most);
}

void PlacedEngine::enter(Grant grant) {
  if (grant_.device != nullptr) leave();
  try {
    grant_ = std::move(grant);
    planner_.emplace(graph_, options_, DeviceTraits::of(*grant_.device));
    engine_.place(grant_.device, planner_->plan(grant_.bytes, popularity_));
    first_bytes_ = grant_.bytes;
    first_pages_ = engine_.placement().pages;
    ++placements_;
    publish();
  } catch (...) {
    leave();
    throw;
  }
}

void PlacedEngine::enter_host() {
  if (grant_.device != nullptr) leave();
  engine_.place(nullptr, {});
}

void PlacedEngine::leave() noexcept {
  engine_.release();
  grant_ = {};
  setback_.clear();
  peak_pages_ = 0;
  const std::lock_guard lock(mutex_);
  status_ = {.placements = placements_};
}

void PlacedEngine::move(std::optional<std::uint32_t> pages) {
  try {
    try {
      engine_.place(grant_.device, planner_->plan(grant_.bytes, popularity_, pages));
      ++placements_;
    } catch (const Error& error) {
      if (grant_.device->lost()) throw;
      setback_ = fmt::format("the model went on on the CPU, because placing it anew on {} failed: {}",
                             grant_.device->name(), error.what());
      engine_.place(nullptr, {});
    }
  } catch (...) {
    // The next step that has the model to itself tries the device again.
    engine_.release();
    setback_ = fmt::format("the model runs on the CPU, because placing it anew on {} failed", grant_.device->name());
    publish();
    throw;
  }
  publish();
}

void PlacedEngine::grow_reserve(std::size_t pages) {
  const Placement& placement = engine_.placement();
  const std::size_t ample = std::min<std::size_t>(placement.pages + placement.pages / 2, pages_for(options_.context));
  // Past one context, other requests hold the pages, and more may come.
  const auto reserve =
      static_cast<std::uint32_t>(pages <= pages_for(options_.context) ? std::max(pages, ample) : pages + pages / 2);
  const std::uint64_t wanted = planner_->whole_model_bytes(reserve, placement.step_tokens);
  if (grant_.resize && wanted > grant_.bytes) grant_.bytes = grant_.resize(wanted);
  if (options_.reproducible) {
    setback_ = fmt::format(
        "the {} tokens reserved on {} ran out, so the model was placed anew and this result may not "
        "repeat exactly; raise reserve_tokens",
        first_pages_ * PI_PAGE_TOKENS, grant_.device->name());
  }
  move(reserve);
}

// With no sequence to carry along, it returns to how it entered.
void PlacedEngine::start_afresh() {
  engine_.prefixes().clear();
  setback_.clear();
  const std::uint64_t held = std::exchange(grant_.bytes, first_bytes_);
  move(std::nullopt);
  if (grant_.resize && held > first_bytes_) grant_.resize(first_bytes_);
}

// The new hot set is judged on tokens that it was not chosen by, since on its own tokens any set looks good.
bool PlacedEngine::has_drifted() {
  const Activations activations = engine_.take_activations();
  const Placement& current = engine_.placement();
  if (options_.reproducible || !chooses_neurons(graph_, options_, current)) return false;
  const Placement candidate = planner_->plan(grant_.bytes, popularity_, current.pages);
  popularity_.learn(activations);
  learnt_tokens_ += activations.tokens.front();
  const double now = cold_bytes(graph_, current, activations);
  const double saving = now - cold_bytes(graph_, candidate, activations);
  return saving > kLeastSaving * now &&
         saving * kPaybackTokens > static_cast<double>(planner_->footprint(candidate).neuron_bytes());
}

void PlacedEngine::review() {
  const bool is_full_review = review_tokens_ == options_.review_tokens;
  review_tokens_ = std::min<std::uint64_t>(2 * review_tokens_, options_.review_tokens);
  const bool drifted = has_drifted();
  const std::size_t peak = std::exchange(peak_pages_, 0);
  const std::uint32_t reserve = engine_.placement().pages;
  if (!is_full_review || reserve <= first_pages_ || 3 * peak > reserve) {
    if (drifted) move(reserve);
    return;
  }
  // The long requests are over, so the neurons get their room back, and other models theirs.
  const auto smaller = std::max(first_pages_, static_cast<std::uint32_t>(peak + peak / 2));
  const std::uint64_t enough =
      std::max(first_bytes_, planner_->whole_model_bytes(smaller, engine_.placement().step_tokens));
  const std::uint64_t held = std::exchange(grant_.bytes, std::min(grant_.bytes, enough));
  move(smaller);
  if (grant_.resize && held > grant_.bytes) grant_.resize(grant_.bytes);
}

void PlacedEngine::tidy() {
  if (grant_.device == nullptr) return;
  if (grant_.device->lost()) return leave();
  if (engine_.pages().request_bytes() != 0) return;
  if (!setback_.empty()) start_afresh();
  if (!profile_problem_.empty() && learnt_tokens_ >= options_.review_tokens) {
    profile_problem_.clear();
    publish();
  }
}

void PlacedEngine::prepare_for(std::span<const Chunk> chunks) {
  const PagePool& pool = engine_.pages();
  const auto more_pages = [&] {
    std::size_t more = 0;
    for (const auto& [sequence, tokens, logits] : chunks) {
      more += sequence.pages_short_of(std::max(sequence.length() + tokens.size(), sequence.expected_length()));
    }
    return more;
  };
  const auto is_short = [&] {
    return pool.cache(kDevice) != nullptr && pool.reserve_for(more_pages()) > engine_.placement().pages;
  };
  peak_pages_ = std::max(peak_pages_, pool.reserve_for_requests(more_pages()));
  if (engine_.device() != nullptr && engine_.counted_tokens() >= review_tokens_) review();
  // A cached text may be used again, but a hot neuron surely will.
  while (is_short()) {
    if (!engine_.prefixes().drop_oldest()) grow_reserve(pool.reserve_for(more_pages()));
  }
}

StepWork PlacedEngine::step(std::span<const Chunk> chunks, std::span<float> logits, Pass pass) {
  tidy();
  if (grant_.device != nullptr) prepare_for(chunks);
  return engine_.step(chunks, logits, pass);
}

void PlacedEngine::publish() {
  const Placement& placement = engine_.placement();
  PlacementStatus status{
      .device = engine_.device(), .hot_neurons = hot_neurons(graph_, placement), .placements = placements_};
  if (engine_.pages().cache(kDevice) != nullptr)
    status.reserved_tokens = std::uint64_t{placement.pages} * PI_PAGE_TOKENS;
  if (!setback_.empty()) {
    status.warnings.push_back(setback_);
  } else if (engine_.device() == nullptr) {
    status.warnings.push_back(
        fmt::format("the model runs on the CPU, because no part of it fits in {} of {}; raise vram_budget",
                    format_bytes(grant_.bytes), grant_.device->name()));
  }
  if (!profile_problem_.empty() && chooses_neurons(graph_, options_, placement)) {
    status.warnings.push_back(fmt::format("{}; {}", profile_problem_,
                                          options_.reproducible
                                              ? "the neurons on the GPU were chosen without it"
                                              : "activations are being counted instead, so it will get faster"));
  }
  const std::lock_guard lock(mutex_);
  status_ = std::move(status);
}

PlacementStatus PlacedEngine::status() const {
  const std::lock_guard lock(mutex_);
  PlacementStatus status = status_;
  status.device_bytes = engine_.device_bytes();
  status.device_share = engine_.device_share();
  return status;
}

}  // namespace powerinfer
