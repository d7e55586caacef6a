// Square cooperative matrices of float16, with float32 sums. A workgroup is a whole number of subgroups.
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require

layout(local_size_x_id = 2) in;
layout(constant_id = 3) const int kLanes = 32;  // Of a subgroup.
layout(constant_id = 4) const int kSide = 16;   // Or 8.

#define Left coopmat<float16_t, gl_ScopeSubgroup, kSide, kSide, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, kSide, kSide, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, kSide, kSide, gl_MatrixUseAccumulator>
#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor
#define SUBGROUP int(gl_SubgroupID)
#define LANE int(gl_SubgroupInvocationID)

uint packed(vec2 pair) { return packFloat2x16(f16vec2(pair)); }

uvec4 packed(vec4 first, vec4 second) {
  return uvec4(packed(first.xy), packed(first.zw), packed(second.xy), packed(second.zw));
}
