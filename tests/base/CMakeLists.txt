gemlet_test(base SOURCES error_test.cpp memory_ledger_test.cpp text_decoder_test.cpp thread_pool_test.cpp units_test.cpp
  LIBRARIES gemlet_encoding)
