# machine_test.cpp is about Linux's /proc, cgroups and affinity.
gemlet_test(os SOURCES file_changes_test.cpp file_test.cpp $<$<PLATFORM_ID:Linux>:machine_test.cpp> LIBRARIES gemlet_os)
