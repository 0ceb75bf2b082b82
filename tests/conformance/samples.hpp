#pragma once

#include "tests/conformance/script.hpp"

// Seeded inputs that are hard on a kernel.
namespace powerinfer::testing {

constexpr std::array<pi_activation, 6> kActivations{PI_IDENTITY, PI_RELU, PI_RELU_SQUARED,
                                                    PI_SILU,     PI_GELU, PI_GELU_TANH};

// For float types, neither whole vectors nor whole units.
std::size_t awkward_columns(TensorType type, std::size_t blocks);

// Tokens differ in size, and the sixth is all zeros.
StoredMatrix random_input(Random& random, std::size_t tokens, std::size_t width);
StoredMatrix random_rows(Random& random, std::size_t rows, std::size_t width, double deviation = 1, double mean = 0);
StoredMatrix random_bias(Random& random, std::size_t size);
// A selected neuron's score is exactly the threshold, and the others' is the float just under it.
StoredMatrix random_scores(Random& random, std::size_t tokens, std::size_t neurons, unsigned percent_selected);
StoredMatrix rotary_frequencies(std::size_t pairs);

Indices first_indices(std::size_t count);
Indices shuffled_indices(Random& random, std::size_t count);
// Ascending.
Indices random_picks(Random& random, std::size_t count, std::size_t among);

// A layer of a sparse model and its head, for ids under kLayerTokens. Its cache has 8 pages.
constexpr std::uint32_t kLayerTokens = 70;
Script random_layer(Random& random, TensorType type);
// A GPU's side of a split network: it sends the input and the scores, computes its own neurons, and adds the answer.
pi_id add_split_layer(Random& random, Script& script, pi_id x, bool outputs_only = false);
// Two of those, and so six messages.
Script random_split_model(Random& random);

// Set by --brief, for a CPU that is itself emulated.
inline bool sweeps_are_brief = SANITIZED != 0;
// In a brief sweep, F16 and Q4_0 take all cases, and each other one of supported_types() takes every second.
bool takes_case(const TypeLayout& layout, std::size_t index);
// Under a sanitizer, a sweep takes only every third of its cases.
inline bool is_left_out(std::size_t turn) { return SANITIZED != 0 && turn % 3 != 0; }

}  // namespace powerinfer::testing
