find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(MEDIA REQUIRED IMPORTED_TARGET libwebp libwebpdemux kissfft-float)

gemlet_layer(media
  PUBLIC gemlet_base
  PRIVATE JPEG::JPEG PNG::PNG PkgConfig::MEDIA ${CMAKE_DL_LIBS})

# ONNX Runtime is opened at run time. A copy that is found here is only one more place to look.
find_library(ONNXRUNTIME_LIBRARY onnxruntime)
if(ONNXRUNTIME_LIBRARY)
  set_source_files_properties(onnx_api.cpp PROPERTIES COMPILE_DEFINITIONS GEMLET_ONNXRUNTIME="${ONNXRUNTIME_LIBRARY}")
endif()
