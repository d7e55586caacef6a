# These are about Linux's /proc, cgroups, affinity and loader.
set(linux_tests $<$<PLATFORM_ID:Linux>:machine_test.cpp> $<$<PLATFORM_ID:Linux>:shared_library_test.cpp>)
gemlet_test(os SOURCES file_changes_test.cpp file_test.cpp ${linux_tests} LIBRARIES gemlet_os)
