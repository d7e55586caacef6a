// What the products share: result = clamp(clamp(norm(x)) · weightᵀ). That may then gate a factor,
// or the product with a second matrix. With experts, a row of the result is one choice of one row of the routing.
#include "common.glsl"
#include "weights.glsl"

layout(push_constant) uniform Args {
  Tensor x;
  Norm norm;
  Tensor result;
  Address weight;  // A Matrix for each expert. Those that are not there have no data.
  Address up;      // The same, or 0.
  Address factor;
  int factor_stride;
  int choices_per_input;
  Address choices;  // 0 without experts.
  float least_input;
  float most_input;
  float least_output;
  float most_output;
  int team_size;
  int list_stride;
};

void store(int row, int col, float sum, float up_sum) {
  if (col >= result.cols) return;
  if (factor != 0) up_sum = Floats(factor + 4 * Address(row) * factor_stride).at[col];
  AT(result, row, col) = (up | factor) != 0 ? gelu(sum) * up_sum : bounded(sum, least_output, most_output);
}

// The same for four columns.
void store(int row, int col, vec4 sums, vec4 up_sums) {
  const Address address = address_of(result, row, col);
  if (col + 4 > result.cols || (uint(address) & 15) != 0 || factor != 0) {
    for (int i = 0; i < 4; ++i) store(row, col + i, sums[i], up_sums[i]);
    return;
  }
  [[unroll]] for (int i = 0; i < 4; ++i) {
    sums[i] = up != 0 ? gelu(sums[i]) * up_sums[i] : bounded(sums[i], least_output, most_output);
  }
  OutQuads(address).at[0] = sums;
}
