// What every shader uses. Memory is reached by device address alone, and the arguments are push constants that mirror a
// struct of the host's. Only the shaders in dots/ and matrices/ need more than Vulkan 1.2.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require

#define Address uint64_t
#define THREAD int(gl_LocalInvocationID.x)
#define THREADS int(gl_WorkGroupSize.x)

layout(buffer_reference, std430, buffer_reference_align = 4) buffer Floats { float at[]; };
layout(buffer_reference, std430, buffer_reference_align = 4) buffer Ints { int at[]; };
layout(buffer_reference, std430, buffer_reference_align = 4) readonly buffer Words { uint at[]; };
layout(buffer_reference, std430, buffer_reference_align = 16) readonly buffer Quads { vec4 at[]; };
layout(buffer_reference, std430, buffer_reference_align = 16) writeonly buffer OutQuads { vec4 at[]; };
layout(buffer_reference, std430, buffer_reference_align = 16) readonly buffer WordQuads { uvec4 at[]; };

struct Tensor {
  Address data;
  int rows;
  int cols;
  int stride;
};

struct Norm {
  Address weight;  // 0 for none.
  float epsilon;
  int is_on;
};

Address address_of(Tensor tensor, int row, int col) { return tensor.data + 4 * (Address(row) * tensor.stride + col); }

#define AT(tensor, row, col) Floats(address_of(tensor, row, 0)).at[col]

// `otherwise` if there is no array. lavapipe makes a load from a uniform address even in a branch that is not taken, so
// this one reads from `spare` then.
int int_or(Address array, int index, int otherwise, Address spare) {
  const int value = Ints(array != 0 ? array + 4 * index : spare).at[0];
  return array != 0 ? value : otherwise;
}

int divide_up(int value, int divisor) { return (value + divisor - 1) / divisor; }

// A driver may assume that isnan is never true.
bool is_nan(float x) { return (floatBitsToUint(x) & 0x7fffffffu) > 0x7f800000u; }

float bounded(float x, float least, float most) { return is_nan(x) ? x : clamp(x, least, most); }

// The order of these sums is fixed, so that every variant of a shader rounds alike.
float add_dot(float sum, vec4 a, vec4 b) {
  precise float total = fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
  return total;
}

// Some drivers' tanh gives a NaN for large inputs, so these go through an exp that cannot overflow.
float sigmoid(float x) { return 1 / (1 + exp(bounded(-x, -80, 80))); }
float gelu(float x) { return x * sigmoid(1.5957691216 * (x + 0.044715 * x * x * x)); }

float norm_factor(Norm norm, float squares, int count) {
  return norm.is_on != 0 ? inversesqrt(squares / count + norm.epsilon) : 1;
}

// The steps of a norm that two shaders must round alike.
float add_square(float sum, float x) {
  precise float total = fma(x, x, sum);
  return total;
}

float root_factor(float squares, int count, float epsilon) {
  precise float mean = squares / count + epsilon;
  return inversesqrt(mean);
}

float normed_sum(float value, float factor, float weight, float addend, float scale) {
  precise float sum = fma(value * factor, weight, addend) * scale;
  return sum;
}

float norm_weight(Norm norm, int col) { return norm.weight != 0 ? Floats(norm.weight).at[col] : 1; }

// To the nearest with so many fewer bits. How a driver's own conversion rounds is left to it.
float rounded(float value, int dropped) {
  const uint all = floatBitsToUint(value);
  return is_nan(value) ? value : uintBitsToFloat((all + (1u << (dropped - 1))) >> dropped << dropped);
}
