gemlet_test(kv SOURCES kv_choice_test.cpp pictures_test.cpp LIBRARIES gemlet_engine)

set_source_files_properties(kv_choice_test.cpp
  PROPERTIES COMPILE_DEFINITIONS GEMLET_SHARED="${PROJECT_SOURCE_DIR}/../shared")
