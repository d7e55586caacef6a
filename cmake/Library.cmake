# gemlet::gemlet is a shared library, so that its users need none of the libraries that it is built from.
file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/library.cpp CONTENT "")
add_library(gemlet_library SHARED ${PROJECT_BINARY_DIR}/library.cpp)
add_library(gemlet::gemlet ALIAS gemlet_library)
target_link_libraries(gemlet_library PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,gemlet_engine>)
# Part of the public API lies in base, where the engine itself may have no use for it.
set_property(TARGET gemlet_library PROPERTY LINK_LIBRARY_OVERRIDE_gemlet_base WHOLE_ARCHIVE)
target_compile_features(gemlet_library PUBLIC cxx_std_20)
target_include_directories(gemlet_library INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
set_target_properties(gemlet_library PROPERTIES
  OUTPUT_NAME gemlet EXPORT_NAME gemlet UNITY_BUILD OFF
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

# What the front ends link. It brings the engine's code, and the right to include no layer.
add_library(gemlet_api INTERFACE)
target_link_libraries(gemlet_api INTERFACE gemlet_engine)

# The decoder and the toy model are looked for beside the code and above it, as in an installation. A parent project may
# keep its libraries in a folder of their own.
set(library_home ${PROJECT_BINARY_DIR})
if(CMAKE_LIBRARY_OUTPUT_DIRECTORY AND NOT PROJECT_IS_TOP_LEVEL)
  cmake_path(ABSOLUTE_PATH CMAKE_LIBRARY_OUTPUT_DIRECTORY OUTPUT_VARIABLE library_home
    BASE_DIRECTORY ${PROJECT_BINARY_DIR})
endif()
# The empty expression keeps a generator of several configurations from adding a folder for each.
set_target_properties(gemlet-decode PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${library_home}/libexec/gemlet$<0:>)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/gemlet)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/models/demo ${PROJECT_BINARY_DIR}/share/gemlet/demo SYMBOLIC)
