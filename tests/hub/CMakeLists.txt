gemlet_test(hub SOURCES cache_test.cpp file_choice_test.cpp listing_test.cpp model_name_test.cpp LIBRARIES gemlet_hub)
