gemlet_test(engine SOURCES kv_cache_test.cpp memory_plan_test.cpp routing_trace_test.cpp sampler_test.cpp
  scheduler_test.cpp LIBRARIES gemlet_engine)
find_package(nlohmann_json REQUIRED)
gemlet_test(batching SOURCES batching_test.cpp embedder_test.cpp small_gpu_test.cpp outside_test.cpp
  LIBRARIES gemlet_engine nlohmann_json::nlohmann_json)
gemlet_test(caching SOURCES disk_cache_test.cpp prompt_cache_test.cpp LIBRARIES gemlet_engine)

if(GEMLET_TESTS)
  add_executable(crowd_probe crowd_probe.cpp)
  target_compile_options(crowd_probe PRIVATE -O0)
  target_include_directories(crowd_probe PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(crowd_probe PRIVATE gemlet_engine)
endif()

set_source_files_properties(routing_trace_test.cpp
  PROPERTIES COMPILE_DEFINITIONS GEMLET_SHARED="${PROJECT_SOURCE_DIR}/../shared")
set_source_files_properties(outside_test.cpp
  PROPERTIES COMPILE_DEFINITIONS GEMLET_TOY="${PROJECT_SOURCE_DIR}/models/demo")

if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  gemlet_test(streaming SOURCES streaming_test.cpp LIBRARIES gemlet_engine -Wl,--wrap=pread)
endif()
