// Which experts each token chooses, and which tokens chose each expert.
#include "plugins/gpu/kernels/common.hpp"

namespace powerinfer::gpu {
namespace {

static_assert(PI_MAX_CHOSEN <= kMinWarp, "a lane has one of a token's choices");

// A block has one token. Its threads rank an expert each, and then its first warp works out the shares.
struct ChooseExperts : Route {
  static constexpr unsigned kThreads = 128;

  struct Memory {
    alignas(16) float scores[PI_MAX_EXPERTS];
    uint32_t best[PI_MAX_CHOSEN];
  };

  PI_DEVICE void rank(Memory& memory) const {
    const uint32_t quads = divide_up(scores.width, 4);
    for (uint32_t expert = thread_index(); expert < 4 * quads; expert += kThreads) {
      memory.scores[expert] = expert < scores.width ? row_of(scores, block_x())[expert] : -INFINITY;
    }
    sync_block();
    for (uint32_t expert = thread_index(); expert < scores.width; expert += kThreads) {
      const float own = memory.scores[expert];
      uint32_t ahead = 0;
      for (uint32_t quad = 0; quad < quads && ahead < routes.chosen; ++quad) {
        const auto others = load<Quad>(memory.scores, quad);
        PI_UNROLL
        for (uint32_t i = 0; i < 4; ++i) {
          ahead += others.at[i] > own || (others.at[i] == own && 4 * quad + i < expert) ? 1 : 0;
        }
      }
      if (ahead < routes.chosen) memory.best[ahead] = expert;
    }
    sync_block();
  }

  // The sum of term(score) over all experts.
  template <class Term>
  PI_DEVICE float sum_over(const Memory& memory, const Term& term) const {
    float sum = 0;
    for (uint32_t expert = lane_index(); expert < scores.width; expert += warp_size()) {
      sum += term(memory.scores[expert]);
    }
    return warp_sum(sum);
  }

  // Weights are relative to the best expert's, so that they neither overflow nor all vanish.
  PI_DEVICE float share_of(const Memory& memory, uint32_t expert, bool is_chosen) const {
    const float peak = memory.scores[memory.best[0]];
    const float score = memory.scores[expert];
    const float weight = shares == PI_SIGMOID_OF_CHOSEN
                             ? expf(fminf(score, 0) - fminf(peak, 0)) / (1 + expf(-fabsf(score)))
                             : expf(score - peak);
    if (shares != PI_SOFTMAX_OF_ALL) return weight / warp_sum(is_chosen ? weight : 0);
    return weight / sum_over(memory, [peak](float other) { return expf(other - peak); });
  }

  PI_DEVICE void report(uint32_t choices, uint32_t first_choices) const {
    const unsigned long long neurons = uint64_t{choices} * expert_neurons;
    atomic_add(&header->tally.bytes_read, first_choices * expert_bytes);
    atomic_add(&header->tally.neurons_computed, neurons);
    atomic_add(&header->tally.neurons_fired, neurons);
  }

  PI_DEVICE void operator()() const {
    PI_SHARED Memory memory;
    if (block_x() >= *count.actual) return;
    rank(memory);
    if (warp_index() != 0) return;
    const uint32_t lane = lane_index();
    const bool is_chosen = lane < routes.chosen;
    Choice* choices = routes.choices + block_x() * routes.chosen;
    if (sum_over(memory, [](float score) { return score * 0; }) != 0) {
      if (is_chosen) choices[lane] = {0, kAbsent, NAN, 0};
      return;
    }
    const uint32_t expert = memory.best[is_chosen ? lane : 0];
    const uint32_t place = is_chosen ? places[expert] : kAbsent;
    const float share = share_of(memory, expert, is_chosen);
    // Places ascend as the experts do.
    uint32_t before = 0;
    for (uint32_t other = 0; other < routes.chosen; ++other) before += shuffle(place, other) < place ? 1 : 0;
    uint32_t turn = kAbsent;
    if (place != kAbsent) {
      // The turn depends on which block comes first, but decides only where in a tile the token is computed.
      turn = atomic_add(routes.loads + expert, 1U);
      atomic_add(activations + place, 1U);
      choices[before] = {expert, place, share, turn};
    }
    const uint32_t present = count_ones(ballot(place != kAbsent));
    const uint32_t firsts = count_ones(ballot(turn == 0));
    if (is_chosen && lane >= present) choices[lane] = {0, kAbsent, 0, 0};
    if (lane == 0) report(present, firsts);
  }
};

// One block gives each expert a stretch of the members and of the groups. The groups that are left over are empty.
struct GroupChoices : Route {
  static constexpr unsigned kThreads = 256;

  PI_DEVICE void operator()() const {
    PI_SHARED uint32_t starts[PI_MAX_EXPERTS];
    PI_SHARED uint32_t members_taken;
    PI_SHARED uint32_t groups_taken;
    if (thread_index() == 0) members_taken = groups_taken = 0;
    sync_block();
    for (uint32_t expert = thread_index(); expert < scores.width; expert += kThreads) {
      const uint32_t choosers = routes.loads[expert];
      if (choosers == 0) continue;
      starts[expert] = atomic_add(&members_taken, choosers);
      Group* group = routes.groups + atomic_add(&groups_taken, divide_up(choosers, kTileTokens));
      for (uint32_t first = 0; first < choosers; first += kTileTokens) {
        *group++ = {expert, places[expert], starts[expert] + first, lesser(choosers - first, kTileTokens)};
      }
    }
    sync_block();
    for (uint32_t i = groups_taken + thread_index(); i < routes.group_count; i += kThreads) routes.groups[i] = {};
    in_batches<4>(
        thread_index(), *count.actual * routes.chosen, kThreads,
        [&](uint32_t number) { return routes.choices[number]; },
        [&](uint32_t number, const Choice& choice) {
          if (choice.place != kAbsent) routes.members[starts[choice.expert] + choice.turn] = number;
        });
  }
};

}  // namespace

void enqueue(const Queue& queue, const Route& route) {
  launch_kernel(queue.stream, Grid{route.count.most}, ChooseExperts{route});
  if (route.routes.groups != nullptr) launch_kernel(queue.stream, Grid{1}, GroupChoices{route});
}

}  // namespace powerinfer::gpu
