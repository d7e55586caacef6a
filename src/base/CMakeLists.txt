gemlet_layer(base PUBLIC fmt::fmt Threads::Threads)

# The public headers lie below every layer.
gemlet_check_includes(gemlet_base ${PROJECT_SOURCE_DIR}/include)

# The tests spend most of their time here. Unoptimised, and with a fuzzer's counters, that would be minutes.
if(GEMLET_SANITIZE)
  set_source_files_properties(dequantize.cpp weight_format.cpp PROPERTIES
    COMPILE_OPTIONS "-O2;$<$<BOOL:${GEMLET_FUZZ}>:-fno-sanitize=fuzzer-no-link>" SKIP_UNITY_BUILD_INCLUSION ON)
endif()
