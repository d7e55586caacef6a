// Where the keys and values of a step's rows lie, and how they are stored.

layout(constant_id = 0) const int kBits = 16;  // Or 8 or 4; or 32 for the towers' floats.

const float kNoScore = -1e30;
const int kBlockTokens = 64;  // kKvBlockTokens
const int kKvGroup = 64;
const int kMostSplits = 32;

// A RowRecord.
struct Row {
  Address blocks;
  int first_block;
  int position;
  int first_key;
  int end_key;
  int first_in_flight;
  int first_stored;
};
layout(buffer_reference, std430, buffer_reference_align = 8) readonly buffer Rows { Row at[]; };
layout(buffer_reference, std430, buffer_reference_align = 8) readonly buffer Addresses { Address at[]; };

// A layer's keys, or its values.
struct Plane {
  Address in_flight;  // For the first row of the op.
  uint place;         // In a block.
  uint head_stride;   // In flight.
  uint row_stride;
};

Address cached(Plane plane, Row row, int kv_head, int position) {
  return Addresses(row.blocks).at[position / kBlockTokens - row.first_block] +
         (plane.place + (kv_head * kBlockTokens + position % kBlockTokens) * plane.row_stride);
}

// The head at a position of the sequence of `row`, which is the op's row `index`.
Address locate(Plane plane, Row row, int index, int kv_head, int position) {
  if (position < row.first_in_flight) return cached(plane, row, kv_head, position);
  return plane.in_flight + Address(kv_head) * plane.head_stride +
         Address(int64_t(index + position - row.position) * int(plane.row_stride));
}

// A row that decodes shares its blocks of keys among workgroups. The cuts depend on that row alone.
int blocks_seen(Row row) { return divide_up(row.end_key, kBlockTokens) - row.first_key / kBlockTokens; }
int blocks_per_split(Row row) { return divide_up(blocks_seen(row), kMostSplits); }

// What one split found for one head: the weighted values, then the highest score and the total of the weights.
Address split_address(Address splits, int query, int split, int head_dim) {
  return splits + 4 * Address(query * kMostSplits + split) * (head_dim + 2);
}

// Eight values of a head as they are stored: halves; or two words of codes, and one with their scale and offset.
#define Eight uvec4

Eight fetch(Address head, int piece) {
  if (kBits == 16) return WordQuads(head).at[piece];
  Words group = Words(head + piece / 8 * (8 * kBits + 4));
  const uint first = group.at[piece % 8 * kBits / 4];
  return Eight(first, kBits == 8 ? group.at[piece % 8 * 2 + 1] : first >> 16, group.at[2 * kBits], 0);
}

mat2x4 unpacked(Eight words) {
  if (kBits == 16) {
    return mat2x4(unpackHalf2x16(words.x), unpackHalf2x16(words.y), unpackHalf2x16(words.z), unpackHalf2x16(words.w));
  }
  uint bits = kBits;  // As a constant, it makes expressions that Debian 12's validation layer folds wrongly.
  const uvec4 shifts = uvec4(0, 1, 2, 3) * bits;
  const uint mask = (1u << bits) - 1;
  const vec4 scale = vec4(uintBitsToFloat(words.z << 16));
  const vec4 offset = vec4(uintBitsToFloat(words.z & 0xffff0000u));
  return mat2x4(fma(vec4(words.xxxx >> shifts & mask), scale, offset),
                fma(vec4(words.yyyy >> shifts & mask), scale, offset));
}
