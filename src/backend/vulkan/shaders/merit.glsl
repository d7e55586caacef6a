// The order of a Ranking: a higher merit comes first, and among equals the lower id.
uint merit(float score) {
  const uint bits = floatBitsToUint(score);
  return is_nan(score) ? 0xffffffffu : bits > 0x80000000u ? ~bits : bits | 0x80000000u;
}

// How many of a row's scores come before this one.
int rank_of(Tensor scores, int row, int id) {
  const uint own = merit(AT(scores, row, id));
  int rank = 0;
  for (int other = 0; other < scores.cols; ++other) {
    const uint its = merit(AT(scores, row, other));
    rank += its > own || (its == own && other < id) ? 1 : 0;
  }
  return rank;
}
