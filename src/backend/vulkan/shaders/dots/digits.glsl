// Inputs as integers of 16 bits, each block of 32 with a scale. An integer is two signed bytes, its digits in base 256.
//
// A row is [kDigitPlanes, pairs] quads of words, for its pairs of blocks. Plane 4 * block + word has the inputs that
// meet that word of a block of Q4_0: the high digits for its four low nibbles, their low digits, and the same for its
// high nibbles. The last plane has floats: the two scales, and the sums of the squares of the two blocks' inputs.
const int kDigitPlanes = 9;
