// Where the keys and values of a step's rows lie.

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
