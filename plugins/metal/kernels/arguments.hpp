#pragma once

// What the host tells each kernel. Both compilers read this file, so it is C++14, and every field has 4 bytes or 8.
// Rows of floats have no padding. A pointer that is called optional may be null.

// NOLINTBEGIN(bugprone-macro-parentheses)
#ifdef __METAL_VERSION__
#define PI_POINTER(Type) device Type*
#define PI_CONSTANT constant constexpr
#else
#include "plugins/metal/address.hpp"
#define PI_POINTER(Type) Address<Type>
#define PI_CONSTANT constexpr
namespace powerinfer::metal {
#endif
// NOLINTEND(bugprone-macro-parentheses)

// Every threadgroup is four SIMD-groups.
PI_CONSTANT uint32_t kLanes = 32;
PI_CONSTANT uint32_t kSimds = 4;
PI_CONSTANT uint32_t kThreads = kLanes * kSimds;
// The weights that a lane decodes at once.
PI_CONSTANT uint32_t kPieceValues = 16;
PI_CONSTANT uint32_t kPageTokens = 32;
PI_CONSTANT uint32_t kMaxHeadSize = 512;
// The quads of a quantised cache that share a scale.
PI_CONSTANT uint32_t kBlockQuads = kLanes / 4;

// What one threadgroup takes on.
PI_CONSTANT uint32_t kProjectedRows = 16;
PI_CONSTANT uint32_t kSelectedSpan = 64;
PI_CONSTANT uint32_t kSliceNeurons = 512;
PI_CONSTANT uint32_t kTileTokens = 32;
PI_CONSTANT uint32_t kTileSide = 64;
PI_CONSTANT uint32_t kSweptQuads = 16 * kThreads;

// As pi_activation and pi_shares.
enum Activation { kIdentity, kRelu, kReluSquared, kSilu, kGelu, kGeluTanh, kSigmoid, kClampedSwish, kClampedPlusOne };
enum Shares { kSoftmaxOfChosen, kSoftmaxOfAll, kSigmoidOfChosen };

// Where a network's counts are in its tally. The first three are of rows that some token needs.
enum Tally { kGateRows, kUpRows, kDownRows, kComputed, kFired, kAuditFound, kAuditMissed, kTallySize };

// Rows in GGUF's layouts, aligned only as their smallest field is. Of a stack, `rows` are those of one expert.
struct Matrix {
  PI_POINTER(const uint8_t) bytes;
  uint32_t rows;
  uint32_t columns;
  uint32_t stride;
};

struct Linear {
  Matrix weights;
  PI_POINTER(const float) biases;  // optional
  uint32_t activation;
  float threshold;
  float soft_cap;
};

// A value goes to `result`, and added to `addend`, to `sum`. Each of those two places is optional.
struct Output {
  PI_POINTER(float) result;
  PI_POINTER(const float) addend;
  PI_POINTER(float) sum;
};

struct Token {
  uint32_t id;
  uint32_t position;
  uint32_t first_page;  // where its sequence starts in the step's list of pages
  uint32_t splits;      // how many threadgroups may share the attention of one head
};

struct Page {
  PI_POINTER(uint8_t) bytes;
};

// One layer in every page. Each head has a plane of keys, as [quads][position][4], and then one of values, as
// [position][quads][4], so that a SIMD-group reads either in order. They are halves, or else signed bytes, and then a
// plane ends with their scales, as [block][position] halves.
struct CacheLayer {
  PI_POINTER(const Page) pages;
  uint32_t start;
  uint32_t plane_bytes;
  uint32_t heads;
  uint32_t head_size;
  uint32_t quads;  // the last is padded with zeros
};

// Without tokens, it decodes row 0.
struct Embed {
  Matrix table;
  PI_POINTER(const Token) tokens;
  PI_POINTER(float) result;
  uint32_t by_position;
  uint32_t offset;
};

struct Normalize {
  PI_POINTER(const float) input;
  PI_POINTER(const float) weights;
  PI_POINTER(const float) biases;  // optional
  PI_POINTER(float) result;
  PI_POINTER(float) rounded;  // optional
  uint32_t width;
  uint32_t span;  // the columns that a threadgroup writes; a multiple of kThreads
  uint32_t centred;
  float epsilon;
};

// Rounds to the 8 bits that quantised matrices are multiplied by.
struct Round {
  PI_POINTER(const float) input;
  PI_POINTER(float) rounded;
  uint32_t width;
};

struct Copy {
  PI_POINTER(const float) input;
  PI_POINTER(const uint32_t) sources;  // optional: row i comes from row sources[i]
  PI_POINTER(const float) factors;     // optional: one more for each row
  Output output;
  uint32_t width;
  float factor;
};

struct Projection {
  Linear linear;
  Output output;
};

// A token has `chosen` of these, in the order of their experts. One that is not computed here has the number after the
// last expert's.
struct Choice {
  uint32_t expert;
  float share;
};

// At most kTileTokens neighbours in the order of the choices, which have the same expert.
struct ExpertTile {
  uint32_t expert;
  uint32_t first;
  uint32_t count;
};

// Without choices, a matrix is no stack. With them, a product has a row for each choice, not for each token.
struct Routes {
  PI_POINTER(const Choice) choices;
  PI_POINTER(const uint32_t) order;    // optional, but for tiles: the choices' indices, by expert
  PI_POINTER(const ExpertTile) tiles;  // for tiles
  uint32_t experts;
  uint32_t choices_per_input;
};

// Up to three matrices of one type, times one input.
struct Project {
  PI_POINTER(const float) input;
  Projection parts[3];
  Routes routes;
  uint32_t tokens;
  uint32_t transposed;  // in tiles only: a matrix has a row for each input, not for each output
};

struct Choose {
  PI_POINTER(const float) scores;
  PI_POINTER(const uint8_t) picked;  // optional
  PI_POINTER(Choice) choices;
  uint32_t tokens;
  uint32_t experts;
  uint32_t chosen;
  uint32_t shares;
};

// It writes count / kTileTokens + experts + 1 tiles, of which some are empty.
struct GroupChoices {
  PI_POINTER(const Choice) choices;
  PI_POINTER(uint32_t) order;
  PI_POINTER(ExpertTile) tiles;
  uint32_t count;
  uint32_t experts;
};

// Turns the products of `up` into yields.
struct GateExperts {
  PI_POINTER(const Choice) choices;
  PI_POINTER(const float) gates;
  PI_POINTER(float) values;
  uint32_t experts;
  uint32_t neurons;
  uint32_t rounds;
};

struct SumExperts {
  PI_POINTER(const Choice) choices;
  PI_POINTER(const float) terms;  // [choice][column]
  Output output;
  uint32_t experts;
  uint32_t chosen;
  uint32_t width;
};

// Which of a network's neurons a token needs. Every pointer is optional.
struct Selection {
  PI_POINTER(const uint8_t) picked;
  PI_POINTER(const float) scores;
  PI_POINTER(const float) gates;
  PI_POINTER(const float) gate_floors;
  float threshold;
  uint32_t neurons;
  uint32_t skips;
  uint32_t first_audited;  // token
};

// Writes only the results that are needed: those of the selected neurons, and with gates, of those that fired.
struct ProjectSelected {
  PI_POINTER(const float) input;
  Linear linear;
  Selection selection;
  PI_POINTER(float) result;
};

// Turns the products of `up` into yields, and counts.
struct Yield {
  Selection selection;
  PI_POINTER(float) values;
  PI_POINTER(const float) yield_floors;  // optional
  PI_POINTER(uint32_t) activations;      // if it skips
  PI_POINTER(atomic_uint) tally;
  uint32_t tokens;
  uint32_t rounds;
};

// The rows of each slice of the neurons, times their yields.
struct SumRows {
  Matrix weights;
  PI_POINTER(const float) yields;
  PI_POINTER(const uint8_t) picked;  // optional
  PI_POINTER(float) partials;        // [token][slice][column]
  uint32_t slices;
  uint32_t skips_zeros;
};

struct SumSlices {
  PI_POINTER(const float) partials;
  PI_POINTER(const float) biases;  // optional
  Output output;
  uint32_t width;
  uint32_t slices;
};

struct Rotation {
  PI_POINTER(const float) input;
  PI_POINTER(float) result;
  uint32_t width;
};

struct Rotate {
  Rotation parts[2];
  PI_POINTER(const float) turns;  // [token][pair][cosine, sine]
  uint32_t pairs;
  uint32_t head_size;
  uint32_t split_halves;
  float magnitude;
};

struct Store {
  CacheLayer cache;
  PI_POINTER(const Token) tokens;
  PI_POINTER(const float) keys;
  PI_POINTER(const float) values;
};

struct Attend {
  CacheLayer cache;
  PI_POINTER(const Token) tokens;
  PI_POINTER(const float) queries;
  PI_POINTER(const float) sinks;  // optional
  PI_POINTER(float) result;
  PI_POINTER(float) partials;  // [token][head][most_splits][peak, total, head_size sums]
  uint32_t heads;
  uint32_t most_splits;
  uint32_t window;  // never 0
  float scale;
  float soft_cap;
};

// Reads memory that holds zeros.
struct Sweep {
  PI_POINTER(float) values;
};

#ifndef __METAL_VERSION__
}  // namespace powerinfer::metal
#endif
