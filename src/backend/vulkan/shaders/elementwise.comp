// The ops in which a thread works out one value of `x` by itself. elementwise.h says what `a` and `b` are for each.
#version 450
#include "common.glsl"

layout(local_size_x = 256) in;

const int kAdd = 0, kShiftAndScale = 1, kRectify = 2, kGelu = 3, kSigmoid = 4, kAddPositions = 5, kTurn = 6, kPool = 7,
          kWindowsByChannel = 8, kWindowsByPlace = 9, kConvolvePast = 10, kWeightedSum = 11;

layout(push_constant) uniform Args {
  Tensor x;
  Tensor a;
  Tensor b;
  int op;
  int across;
  int number;
  float scale;
};

// The thread of a pair's first element does both.
void turn(int row, int col) {
  const int pairs = a.cols / 2;
  const int n = col % a.cols;
  if (n >= pairs) return;
  const int position = col / a.cols % 2 == 0 ? row % across : row / across;
  const vec2 pair = vec2(AT(x, row, col), AT(x, row, col + pairs));
  AT(x, row, col) = pair.x * AT(a, position, n) - pair.y * AT(a, position, pairs + n);
  AT(x, row, col + pairs) = pair.y * AT(a, position, n) + pair.x * AT(a, position, pairs + n);
}

float pool(int square, int col) {
  const int side = number;
  const int corner = square / (across / side) * side * across + square % (across / side) * side;
  float sum = 0;
  for (int i = 0; i < side * side; ++i) sum += AT(a, corner + i / side * across + i % side, col) * scale;
  return sum;
}

float window(int place, int tap, int channel) {
  const int results_across = divide_up(across, 2);
  const ivec2 source = 2 * ivec2(place % results_across, place / results_across) + ivec2(tap % 3, tap / 3) - 1;
  const bool is_inside = min(source.x, source.y) >= 0 && source.x < across && source.y < a.rows / across;
  return is_inside ? AT(a, source.y * across + source.x, channel) : 0;
}

float value_at(int row, int col) {
  float sum = 0;
  switch (op) {
    case kAdd: return AT(x, row, col) + AT(a, row, col);
    case kShiftAndScale:
      return (AT(x, row, col) + (a.data != 0 ? AT(a, 0, col) : 0)) * (b.data != 0 ? AT(b, 0, col) : 1);
    case kRectify: return bounded(AT(x, row, col), 0, uintBitsToFloat(0x7f800000u));
    case kGelu: return gelu(AT(x, row, col)) * AT(a, row, col);
    case kSigmoid: return sigmoid(AT(x, row, col)) * AT(a, row, col);
    case kAddPositions: return AT(x, row, col) + AT(a, row % across, col) + AT(b, row / across, col);
    case kPool: return pool(row, col);
    case kWindowsByChannel: return window(number + row, col % 9, col / 9);
    case kWindowsByPlace: return window(number + row, col / a.cols, col % a.cols);
    case kConvolvePast:
      for (int back = min(row, b.rows - 1); back >= 0; --back) {
        sum += AT(b, b.rows - 1 - back, col) * AT(a, row - back, col);
      }
      break;
    case kWeightedSum:
      for (int i = 0; i < b.cols; ++i) sum += AT(b, row, i) * AT(a, row * b.cols + i, col);
      break;
  }
  return sum;
}

void main() {
  const uint count = uint(x.rows) * x.cols;
  for (uint i = gl_GlobalInvocationID.x; i < count; i += gl_NumWorkGroups.x * THREADS) {
    const int row = int(i / x.cols);
    const int col = int(i % x.cols);
    if (op == kTurn) {
      turn(row, col);
    } else {
      AT(x, row, col) = value_at(row, col);
    }
  }
}
