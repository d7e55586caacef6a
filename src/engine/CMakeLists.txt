find_package(ZLIB REQUIRED)

gemlet_layer(engine
  SOURCES benchmark.cpp engine.cpp inspect.cpp memory_plan.cpp routing_trace.cpp runner.cpp sampler.cpp
  PUBLIC gemlet_model gemlet_text
  PRIVATE ZLIB::ZLIB)
