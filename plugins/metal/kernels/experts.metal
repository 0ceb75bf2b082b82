// A mixture of experts, but for its products. The host never waits to learn what was chosen.

struct Candidate {
  uint expert;
  float score;
};

// The best expert whose score is under that of `bound`, or equal to it from its number on.
PI_INLINE Candidate best_from(Candidate bound, const device float* scores, uint experts, uint lane) {
  Candidate own = {experts, -FLT_MAX};
  for (uint expert = lane; expert < experts; expert += kLanes) {
    const float score = scores[expert];
    const bool is_left = score < bound.score || (score == bound.score && expert >= bound.expert);
    if (is_left && (own.expert == experts || score > own.score)) {
      own.expert = expert;
      own.score = score;
    }
  }
  const float score = simd_max(own.score);
  const Candidate best = {simd_min(own.score == score ? own.expert : experts), score};
  return best;
}

// Every lane calls it, and those under `chosen` have a score. No exponent is above 0, and the best expert's is 0, so
// the sum neither overflows nor vanishes.
PI_INLINE float share_of(constant Choose& task, const device float* scores, float score, uint lane) {
  const float peak = simd_max(score);
  float weight = 0.0f;
  if (lane < task.chosen) {
    weight = task.shares != kSigmoidOfChosen
                 ? precise::exp(score - peak)
                 : over_one_plus_exp(precise::exp(at_most(score, 0.0f) - at_most(peak, 0.0f)), -fabs(score));
  }
  if (task.shares != kSoftmaxOfAll) return weight / simd_sum(weight);
  float part = 0.0f;
  for (uint expert = lane; expert < task.experts; expert += kLanes) part += precise::exp(scores[expert] - peak);
  return weight / simd_sum(part);
}

PI_INLINE bool are_finite(const device float* scores, uint count, uint lane) {
  uint broken = 0;
  for (uint i = lane; i < count; i += kLanes) broken += isfinite(scores[i]) ? 0u : 1u;
  return simd_sum(broken) == 0;
}

// A SIMD-group has a token, and lane i keeps its choice i.
PI_INLINE void choose_experts(constant Choose& task, threadgroup NoMemory& /*memory*/, Place at) {
  const uint token = at.x * kSimds + at.simd;
  if (token >= task.tokens) return;
  const device float* scores = task.scores + ulong(token) * task.experts;
  Candidate own = {task.experts, -FLT_MAX};
  uint slot = at.lane;
  float share = NAN;
  if (are_finite(scores, task.experts, at.lane)) {
    Candidate bound = {0, FLT_MAX};
    for (uint i = 0; i < task.chosen; ++i) {
      bound = best_from(bound, scores, task.experts, at.lane);
      // The slots stay in the order of the experts' numbers.
      const uint lower = simd_sum(own.expert < bound.expert ? 1u : 0u);
      if (own.expert > bound.expert) ++slot;
      if (at.lane == i) {
        own = bound;
        slot = lower;
      }
      ++bound.expert;
    }
    share = share_of(task, scores, own.score, at.lane);
  }
  if (at.lane >= task.chosen) return;
  device Choice* choice = task.choices + ulong(token) * task.chosen + slot;
  choice->expert = own.expert < task.experts && is_picked(task.picked, own.expert) ? own.expert : task.experts;
  choice->share = share;
}

// A SIMD-group has an expert, or the choices that are not computed. It finds its place by counting, and so needs
// nothing from the others.
PI_INLINE void group_choices(constant GroupChoices& task, threadgroup NoMemory& /*memory*/, Place at) {
  const uint expert = at.x * kSimds + at.simd;
  if (expert > task.experts) return;
  uint lower = 0;
  uint own = 0;
  for (uint i = at.lane; i < task.count; i += kLanes) {
    lower += task.choices[i].expert < expert ? 1u : 0u;
    own += task.choices[i].expert == expert ? 1u : 0u;
  }
  const uint start = simd_sum(lower);
  const uint end = start + simd_sum(own);
  uint place = start + simd_prefix_exclusive_sum(own);
  for (uint i = at.lane; i < task.count; i += kLanes) {
    if (task.choices[i].expert == expert) task.order[place++] = i;
  }

  // With one spare for each expert, its tiles are enough, and end where the next one's begin.
  device ExpertTile* tiles = task.tiles + start / kTileTokens + expert;
  for (uint i = at.lane; i <= end / kTileTokens - start / kTileTokens; i += kLanes) {
    const uint first = min(start + i * kTileTokens, end);
    tiles[i].expert = expert;
    tiles[i].first = first;
    tiles[i].count = expert < task.experts ? min(end - first, uint(kTileTokens)) : 0u;
  }
}

// The grid is [span of neurons][choice]. Yields that are rounded are whole units, so a SIMD-group's lanes leave
// together.
PI_INLINE void gate_experts(constant GateExperts& task, threadgroup NoMemory& /*memory*/, Place at) {
  const uint neuron = at.x * kThreads + at.index;
  if (neuron >= task.neurons || task.choices[at.y].expert == task.experts) return;
  const ulong own = ulong(at.y) * task.neurons + neuron;
  const float value = task.gates[own] * task.values[own];
  task.values[own] = task.rounds != 0 ? rounded_to_8_bits(value) : value;
}

// The grid is [span of columns][token].
PI_INLINE void sum_experts(constant SumExperts& task, threadgroup NoMemory& /*memory*/, Place at) {
  const uint column = at.x * kThreads + at.index;
  if (column >= task.width) return;
  float total = 0.0f;
  for (uint i = at.y * task.chosen; i < (at.y + 1) * task.chosen; ++i) {
    // A share of NaN counts even without a term.
    const float term = task.choices[i].expert != task.experts ? task.terms[ulong(i) * task.width + column] : 0.0f;
    total += task.choices[i].share * term;
  }
  put(task.output, ulong(at.y) * task.width + column, total);
}
