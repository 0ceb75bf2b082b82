#pragma once

#include <powerinfer_backend.h>

#include <cstddef>
#include <cstdint>

#include "plugins/gpu/driver.hpp"

// What the host code asks of the kernels. Every pointer here is one that the device reaches. Device compilers read this
// file as C++17.
namespace powerinfer::gpu {

using std::uint16_t;
using std::uint32_t;
using std::uint64_t;
using std::uint8_t;

// Values that are quantised together.
constexpr uint32_t kUnit = 32;
constexpr uint32_t kMaxHeadSize = 512;
// Up to this many tokens, a warp for each row is faster than tiles.
constexpr uint32_t kMaxVectorTokens = 8;
constexpr uint32_t kTileTokens = 32;

struct Queue {
  driver::Stream* stream;
  uint32_t warp_size;
  uint32_t multiprocessors;
};

// Rows in the layouts of repack.hpp. With picks, row i is the file's row picks[i]. A stack is described by its
// first expert's matrix, which the others follow.
struct Matrix {
  const uint8_t* data;
  const uint32_t* picks;
  uint32_t type;
  uint32_t rows;
  uint32_t columns;
  uint32_t stride;
  uint32_t row_bytes;  // without the padding
};

// A row for each token. The stride is a multiple of 8, and what lies between `width` and it is 0.
struct Floats {
  float* data;
  uint32_t width;
  uint32_t stride;
};

// The same rows rounded to 8 bits. A row holds the first 16 codes of every unit, then their other 16, then each unit's
// scale and the sum of its rounded values.
struct Packed {
  uint8_t* data;
  uint32_t units;
};
constexpr uint32_t kPackedUnitBytes = 48;

// Quantised matrices read `packed`, and the others `floats`.
struct Input {
  Floats floats;
  Packed packed;
};

// Where a value goes: to `result`, and added to `addend`, to `sum`. Either may be null. They have one stride.
struct Output {
  float* result;
  const float* addend;
  float* sum;
  uint32_t stride;
};

// How many rows there are. A graph serves every count up to `most`.
struct Count {
  const uint32_t* actual;
  uint32_t most;
};

struct Linear {
  Matrix matrix;
  const float* bias;
  uint32_t activation;
  float threshold;
  float soft_cap;
};

// The place in a stack of an expert that another device has.
constexpr uint32_t kAbsent = ~0U;

// An expert that a token chose. A token's choices ascend, and the absent ones come last.
struct alignas(16) Choice {
  uint32_t expert;
  uint32_t place;
  float share;    // if it is absent: 0, or NaN where a score is not finite
  uint32_t turn;  // among the step's choices of this expert
};

// Up to kTileTokens choices of one expert, whose numbers are in Routes::members from `first` on.
struct alignas(16) Group {
  uint32_t expert;
  uint32_t place;
  uint32_t first;
  uint32_t size;
};

// What a step's tokens chose. Choice i of token t has the number t * chosen + i, which is also its row of yields.
struct Routes {
  Choice* choices;
  uint32_t chosen;
  uint32_t* loads;  // how many chose each expert; all 0 between networks
  Group* groups;    // only for tiles
  uint32_t group_count;
  uint32_t* members;
};

struct Token {
  uint32_t id;
  uint32_t position;
  uint32_t table;  // where its sequence's pages start in the step's list of pages
};

// The part of pi_work that only the device knows.
struct Tally {
  unsigned long long bytes_read;
  unsigned long long neurons_computed;
  unsigned long long neurons_fired;
  uint32_t audit_found;
  uint32_t audit_missed;
};

// On the device, and written anew for each step.
struct StepHeader {
  Tally tally;
  uint32_t token_count;
  uint32_t output_count;
  uint32_t stopped;
  uint32_t ticket;
  uint32_t audited_counter;
  uint32_t audited_rows;
};

// In pinned memory. Each side writes its own cache line.
struct Signals {
  alignas(64) uint32_t given;  // one more than the number of the host's last message
  uint32_t abandoned;
  alignas(64) uint32_t sent;
  uint32_t timed_out;
  Tally tally;
};

// One layer's keys and values: in each page, every head's keys and then every head's values. A head's values are
// [position][padded_size], and its keys are [padded_size / 8][position][8], so that a warp reads either in order.
// If they are quantised, those are codes, and the units' F16 steps follow: [position][unit] and [unit][position].
struct CacheLayer {
  uint16_t* data;
  uint64_t page_stride;
  uint32_t head_stride;
  bool quantized;
  uint32_t heads;
  uint32_t head_size;
  uint32_t padded_size;
  uint32_t pages;
};

// Without tokens, it decodes row 0. It writes whole fours.
struct Embed {
  Count count;
  Matrix table;
  const Token* tokens;
  bool by_position;
  uint32_t offset;
  Floats result;
};

// Normalises into `result` if there is a weight, and quantises if `packed` has data.
struct Prepare {
  Count count;
  Floats input;
  const float* weight;
  const float* bias;
  float epsilon;
  bool centre;
  Floats result;
  Packed packed;
};

// Normalises each stretch of `size` values by itself. It does not quantise.
struct NormalizeHeads : Prepare {
  uint32_t size;
};

// Rows of any stride. With `sources`, row i comes from row sources[i].
struct Transfer {
  Count count;
  const float* from;
  const uint32_t* sources;
  uint32_t width;
  uint32_t from_stride;
  Output to;
};

struct Scale : Transfer {
  float factor;
  Floats row_factors;  // may have no data
};

struct Projection {
  Linear linear;
  Output output;
};

// Several matrices times one input. Unless it is `tiled`, a token's bits do not depend on the others.
// With routes, they are stacks, and the results have a row for each choice.
struct Project {
  static constexpr uint32_t kMaxParts = 3;
  Count count;
  Input input;
  Projection parts[kMaxParts];
  uint32_t part_count;
  bool tiled;
  Routes routes;
  bool input_by_choice;  // and not by token; only if it is tiled
};

// Selects neurons, computes their gates, and reads `up` where a gate fired.
struct Yield {
  Count count;
  Input input;
  Linear gate;  // may have no rows
  Linear up;
  Floats scores;  // may have no data
  float score_threshold;
  const float* gate_floors;  // each may be null
  const float* yield_floors;
  uint32_t first_counter;
  bool skips;
  bool multiplied;  // `gates` and `yields` already hold the products of `gate` and `up`
  float* gates;
  Floats yields;          // of the picked neurons, padded to whole units
  Packed packed;          // if it has data, the yields go there too
  uint32_t fired_bytes;   // what `down` reads for a neuron that yields
  uint32_t* activations;  // if it skips
  StepHeader* header;
};

// The sum of a matrix's rows, each times its factor.
struct SumRows {
  Count count;
  Matrix matrix;
  const float* bias;
  Floats factors;
  bool skip_zeros;
  uint32_t slices;    // of the rows; at least 1
  float* partials;    // [token][slice][columns rounded up to units]
  uint32_t* tickets;  // [token][unit], all 0 between kernels
  Output output;
};

// Makes the tokens' choices, counts them, and groups them if the routes have groups.
struct Route {
  Count count;
  Floats scores;
  uint32_t shares;
  const uint32_t* places;  // of each expert
  Routes routes;
  uint32_t expert_neurons;
  uint64_t expert_bytes;
  uint32_t* activations;  // by place
  StepHeader* header;
};

// For each choice, multiplies `yields` by `gates`, and quantises if `packed` has data. It also clears the loads.
struct GateChoices {
  Count count;
  Routes routes;
  const float* gates;
  Floats yields;
  Packed packed;
};

// For each token, the sum over its choices of the share times `down` applied to the yields.
struct MixExperts {
  Count count;
  Routes routes;
  Input yields;
  Linear down;
  float* terms;  // if the routes have groups: room for a row of results for each choice
  Output output;
};

// Turns `queries` and `keys`, then stores the keys and `values` in a cache of halves. Any of those steps may have no
// data. A result may be the other rotation's input.
struct Rotate {
  Count count;
  const Token* tokens;
  const uint32_t* pages;
  const float* frequencies;
  uint32_t pairs;
  uint32_t head_size;
  bool split_halves;
  float magnitude;
  Floats queries, turned_queries;
  Floats keys, turned_keys;
  Floats values;
  CacheLayer cache;
};

struct StoreQuantized {
  Count count;
  const Token* tokens;
  const uint32_t* pages;
  Floats keys, values;
  CacheLayer cache;
};

struct Attend {
  static constexpr uint32_t kMaxSplits = 16;
  Count count;
  const Token* tokens;
  const uint32_t* pages;
  CacheLayer cache;
  uint32_t heads;
  float scale;
  uint32_t window;  // 0 for none
  float soft_cap;
  const float* sinks;  // may be null
  Floats queries;
  Floats result;
  Packed packed;  // may have data only if heads are whole units
  bool reproducible;
  float* partials;
  uint64_t partial_floats;  // enough for kMaxSplits splits of one token
  uint32_t* tickets;        // for a quarter of the queries' values, all 0 between kernels
};

// Copies rows to pinned memory. Then it sets signals->sent to `sent` unless that is 0, or reports the tally.
struct Publish {
  static constexpr uint32_t kMaxParts = 2;
  Transfer parts[kMaxParts];
  uint32_t part_count;
  uint32_t sent;
  bool reports;
  StepHeader* header;
  Signals* signals;
};

// Waits until signals->given reaches `given`. If it cannot, it empties the step, so the later kernels do nothing.
struct Await {
  uint32_t given;
  uint64_t patience_ns;
  StepHeader* header;
  Signals* signals;
};

// Reads memory that holds zeros.
struct Sweep {
  uint8_t* data;
  uint64_t bytes;
};

void enqueue(const Queue& queue, const Embed& embed);
void enqueue(const Queue& queue, const Prepare& prepare);
void enqueue(const Queue& queue, const NormalizeHeads& norm);
void enqueue(const Queue& queue, const Transfer& transfer);
void enqueue(const Queue& queue, const Scale& scale);
void enqueue(const Queue& queue, const Project& project);
void enqueue(const Queue& queue, const Yield& yield);
void enqueue(const Queue& queue, const SumRows& sum);
void enqueue(const Queue& queue, const Route& route);
void enqueue(const Queue& queue, const GateChoices& gating);
void enqueue(const Queue& queue, const MixExperts& mix);
void enqueue(const Queue& queue, const Rotate& rotate);
void enqueue(const Queue& queue, const StoreQuantized& storing);
void enqueue(const Queue& queue, const Attend& attend);
void enqueue(const Queue& queue, const Publish& publish);
void enqueue(const Queue& queue, const Await& await);
void enqueue(const Queue& queue, const Sweep& sweep);

// Host code's arithmetic on sizes.
constexpr uint32_t blocks_for(uint64_t count, uint64_t each) {
  return static_cast<uint32_t>((count + each - 1) / each);
}
constexpr uint64_t data_bytes(const Matrix& matrix) { return uint64_t{matrix.rows} * matrix.row_bytes; }
constexpr bool is_quantized(uint32_t type) { return type != PI_F32 && type != PI_F16 && type != PI_BF16; }

}  // namespace powerinfer::gpu
