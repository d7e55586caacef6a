gemlet_test(model SOURCES decoder_test.cpp expert_pool_test.cpp LIBRARIES gemlet_engine)
