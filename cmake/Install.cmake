# What is installed, and the Debian package. A wheel takes the components `program`, `decoder`, `model` and `python`.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# The code finds the decoder and the toy model from its own path, so these folders are fixed relative to the prefix.
if(GEMLET_PROGRAM)
  install(TARGETS gemlet RUNTIME DESTINATION bin COMPONENT program)
endif()
install(TARGETS gemlet-decode RUNTIME DESTINATION libexec/gemlet COMPONENT decoder)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/models/demo DESTINATION share/gemlet COMPONENT model)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION share/doc/gemlet RENAME copyright COMPONENT library)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/gemlet)
write_basic_package_version_file(${PROJECT_BINARY_DIR}/gemletConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(TARGETS gemlet_library EXPORT gemlet LIBRARY COMPONENT library)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/gemlet DESTINATION include COMPONENT library)
install(EXPORT gemlet FILE gemletConfig.cmake NAMESPACE gemlet:: DESTINATION ${package_folder} COMPONENT library)
install(FILES ${PROJECT_BINARY_DIR}/gemletConfigVersion.cmake DESTINATION ${package_folder} COMPONENT library)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_PACKAGE_CONTACT "The gemlet project")
  set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Fast engine for Google's Gemma 4 models")
  set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "The gemlet command, its C++ library and headers, and a toy model.")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION science)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "ca-certificates, libcurl4, libssl3") # Opened at run time, for downloads.
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "ffmpeg, libheif-plugin-libde265, poppler-data")
  include(CPack)
endif()
