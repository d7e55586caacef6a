# The program finds the toy model from its own path, so both folders are fixed relative to the prefix.
install(TARGETS gemlet RUNTIME DESTINATION bin)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/models/demo DESTINATION share/gemlet)
