find_package(Eigen3 REQUIRED CONFIG)
gemlet_layer(media PUBLIC gemlet_os gemlet_base PRIVATE Eigen3::Eigen)

# Only Eigen's FFT is used, which has no vector code. The other definition bars the parts of Eigen under the LGPL.
target_compile_definitions(gemlet_media PRIVATE EIGEN_DONT_VECTORIZE EIGEN_MPL2_ONLY)

# The program that reads pictures and sound. A sanitizer's own memory would break the limits that it sets itself.
pkg_check_modules(DECODERS REQUIRED IMPORTED_TARGET vips-cpp>=8.13 libtiff-4 poppler-glib sndfile soxr zlib)
add_executable(gemlet-decode decode/main.cpp decode/pdf.cpp decode/pictures.cpp decode/render.cpp decode/sounds.cpp resizer.cpp)
target_include_directories(gemlet-decode PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(gemlet-decode PRIVATE PkgConfig::DECODERS fmt::fmt)
target_compile_options(gemlet-decode PRIVATE -fno-sanitize=all)
set_target_properties(gemlet-decode PROPERTIES LINK_OPTIONS "")
add_dependencies(gemlet_media gemlet-decode)

# ONNX Runtime is opened at run time. A copy that is found here is only one more place to look.
find_library(ONNXRUNTIME_LIBRARY onnxruntime)
if(ONNXRUNTIME_LIBRARY)
  set_source_files_properties(onnx_api.cpp PROPERTIES COMPILE_DEFINITIONS GEMLET_ONNXRUNTIME="${ONNXRUNTIME_LIBRARY}")
endif()
