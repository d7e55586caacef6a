gemlet_test(base SOURCES file_test.cpp machine_test.cpp thread_pool_test.cpp units_test.cpp LIBRARIES gemlet_encoding)
