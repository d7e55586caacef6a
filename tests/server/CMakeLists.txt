gemlet_test(server SOURCES model_pool_test.cpp server_test.cpp LIBRARIES gemlet_server gemlet_engine)
gemlet_fuzzer(request SOURCES request_fuzzer.cpp LIBRARIES gemlet_server)
gemlet_test(transcript SOURCES transcript_test.cpp LIBRARIES gemlet_server)
