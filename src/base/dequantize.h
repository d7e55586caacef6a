#pragma once

#include <cstdint>

#include "base/weight_format.h"

namespace gemlet {

// The values that the 4-bit codes of IQ4_NL and IQ4_XS stand for.
inline constexpr int8_t kIq4Levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};

// Twice the values of the E2M1 floats in MXFP4 and NVFP4, whose scales are halved to make up for it.
inline constexpr int8_t kFp4Levels[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

// Decodes one row of a matrix in host memory to `matrix.cols` floats. This is the plain statement of every weight
// format; the kernels of each back end are tested against it.
void dequantize_row(const Matrix& matrix, int row, float* out);

}  // namespace gemlet
