// What the products for rows that decode share. A team of threads runs along four rows of weights, and multiplies them
// with up to kRows inputs. With `up`, the last two of those rows are that matrix's.

layout(local_size_x = 128) in;

layout(constant_id = 3) const int kRows = 1;
layout(constant_id = 4) const bool kIsNormed = false;  // The threads then also sum the squares of the inputs.

shared vec4 team_sums[kRows * 128];
shared float team_squares[kRows * 128];

int team_lane() { return THREAD & (team_size - 1); }
int team_col() { return (int(gl_GlobalInvocationID.x) >> findLSB(team_size)) * (up != 0 ? 2 : 4); }

// Which row of its matrix the team's i-th is.
int team_row(int i) { return min(team_col() + (up != 0 ? i % 2 : i), result.cols - 1); }

// Adds four of the shared parts, `step` apart.
void add_parts(int first, int step, inout vec4 sums, inout float squares) {
  [[unroll]] for (int i = 0; i < 4; ++i) {
    precise vec4 total = sums + team_sums[first + i * step];
    precise float total_squares = kIsNormed ? squares + team_squares[first + i * step] : 0;
    sums = total;
    squares = total_squares;
  }
}

// Every thread of the workgroup gives its part of the sums, for the rows of the result from `first_row` on.
void store_team_sums(int first_row, vec4 sums[kRows], float squares[kRows]) {
  const int lane = team_lane();
  [[unroll]] for (int r = 0; r < kRows; ++r) {
    team_sums[128 * r + THREAD] = sums[r];
    if (kIsNormed) team_squares[128 * r + THREAD] = squares[r];
  }
  barrier();
  const int team = THREAD - lane;
  vec4 totals = vec4(0);
  float total_squares = 0;
  if (lane < 8 * kRows) {
    const int part = lane / 8 * 128 + team + lane % 8;
    [[dont_unroll]] for (int i = 0; i < team_size; i += 32) add_parts(part + i, 8, totals, total_squares);
    team_sums[part] = totals;
    if (kIsNormed) team_squares[part] = total_squares;
  }
  barrier();

  // A thread stores each output.
  const int r = lane / 4;
  const int i = lane % 4;
  if (r >= min(kRows, result.rows - first_row) || (up != 0 && i >= 2)) return;
  totals = vec4(0);
  total_squares = 0;
  [[unroll]] for (int part = 0; part < 8; part += 4) add_parts(128 * r + team + part, 1, totals, total_squares);
  precise vec4 scaled = kIsNormed ? totals * norm_factor(norm, total_squares, x.cols) : totals;
  const vec2 pair = i % 2 == 0 ? scaled.xz : scaled.yw;
  store(first_row + r, team_col() + i, i < 2 ? pair.x : pair.y, pair.y);
}
