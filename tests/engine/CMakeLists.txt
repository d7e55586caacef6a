gemlet_test(engine SOURCES kv_cache_test.cpp memory_plan_test.cpp routing_trace_test.cpp sampler_test.cpp
  scheduler_test.cpp LIBRARIES gemlet_engine)
gemlet_test(batching SOURCES batching_test.cpp embedder_test.cpp LIBRARIES gemlet_engine)
gemlet_test(caching SOURCES disk_cache_test.cpp prompt_cache_test.cpp LIBRARIES gemlet_engine)

set_source_files_properties(routing_trace_test.cpp
  PROPERTIES COMPILE_DEFINITIONS GEMLET_SHARED="${PROJECT_SOURCE_DIR}/../shared")

if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  gemlet_test(streaming SOURCES streaming_test.cpp LIBRARIES gemlet_engine -Wl,--wrap=pread)
endif()
