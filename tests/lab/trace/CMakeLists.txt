gemlet_test(trace SOURCES comparison_test.cpp LIBRARIES gemlet_trace)
