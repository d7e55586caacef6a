gemlet_test(convert SOURCES affine_test.cpp LIBRARIES gemlet_convert)
