# machine_test.cpp is about Linux's /proc, cgroups and affinity.
gemlet_test(base SOURCES file_test.cpp $<$<PLATFORM_ID:Linux>:machine_test.cpp> thread_pool_test.cpp units_test.cpp
  LIBRARIES gemlet_encoding)
