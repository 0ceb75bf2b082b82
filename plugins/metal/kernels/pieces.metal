// Weights are read as they lie in the file. A lane decodes a piece: two runs of 8 columns, which are the format's
// kGap apart, so that it uses both halves of each byte. Four pieces in a row always cover 64 columns in a row.

// A weight is its code times its run's scale, less its run's offset.
struct Piece {
  float4 codes[4];
  float scales[2];
  float offsets[2];
};

struct EightBytes {
  uint4 fours[2];
};

PI_INLINE EightBytes load_eight(const device uint8_t* bytes) {
  const uint4 pairs = uint4(ushort4(*reinterpret_cast<const device packed_ushort4*>(bytes)));
  const uint4 low = pairs & 255u;
  const uint4 high = pairs >> 8u;
  EightBytes eight;
  eight.fours[0] = uint4(low.x, high.x, low.y, high.y);
  eight.fours[1] = uint4(low.z, high.z, low.w, high.w);
  return eight;
}

PI_INLINE float load_half(const device uint8_t* bytes) { return float(*reinterpret_cast<const device half*>(bytes)); }
PI_INLINE float signed_byte(uint bits) { return float(bits ^ 128u) - 128.0f; }

PI_INLINE Piece piece_with(float scale, float offset) {
  Piece piece;
  PI_UNROLL
  for (uint i = 0; i < 4; ++i) piece.codes[i] = float4(0.0f);
  piece.scales[0] = piece.scales[1] = scale;
  piece.offsets[0] = piece.offsets[1] = offset;
  return piece;
}

// For a piece's codes[i]: the first run is in the low halves.
PI_INLINE uint4 nibbles_of(EightBytes eight, uint i) { return eight.fours[i % 2] >> (i / 2 * 4) & 15u; }

template <typename Value>
PI_INLINE Piece looked_up(constant Value* values, float scale, EightBytes eight) {
  Piece piece = piece_with(scale, 0.0f);
  PI_UNROLL
  for (uint i = 0; i < 4; ++i) {
    const uint4 codes = nibbles_of(eight, i);
    piece.codes[i] = float4(values[codes.x], values[codes.y], values[codes.z], values[codes.w]);
  }
  return piece;
}

PI_INLINE const device uint8_t* row_of(constant Matrix& weights, uint row) {
  return weights.bytes + ulong(row) * weights.stride;
}

PI_INLINE uint pieces_of(constant Matrix& weights) { return divide_up(weights.columns, kPieceValues); }

// The first column of a piece's codes[i].
template <typename Format>
PI_INLINE uint column_of(uint number, uint i) {
  const uint gap = uint(Format::kGap);
  return number / (gap / 8) * 2 * gap + number % (gap / 8) * 8 + i / 2 * gap + i % 2 * 4;
}

template <typename Format>
PI_INLINE float4 weights_of(const thread Piece& piece, uint i) {
  const float4 scaled = piece.codes[i] * piece.scales[i / 2];
  if (Format::kHasOffsets == 0) return scaled;
  return scaled - piece.offsets[i / 2];
}
