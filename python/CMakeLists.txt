find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  message(FATAL_ERROR "gemlet's Python package needs Python 3.11 or later, and its headers. On Debian or Ubuntu, run:\n"
    "  sudo apt install python3-dev")
endif()
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
set(CMAKE_UNITY_BUILD OFF)
find_package(nanobind CONFIG REQUIRED)

if(SKBUILD_SABI_VERSION) # A release's wheel, which serves every Python from this version on.
  nanobind_add_module(_native NB_SUPPRESS_WARNINGS BACKEND_MODULE nanobind_backend native.cpp outside.cpp)
else()
  nanobind_add_module(_native NB_SUPPRESS_WARNINGS native.cpp outside.cpp)
  target_compile_options(nanobind-static PRIVATE -w)
endif()
gemlet_link_layers(_native PRIVATE gemlet_server gemlet_api gemlet_base)
target_compile_definitions(_native PRIVATE GEMLET_VERSION="${PROJECT_VERSION}")
install(TARGETS _native LIBRARY DESTINATION . COMPONENT python EXCLUDE_FROM_ALL)

# With this folder on PYTHONPATH, the package runs from the build tree.
set(package ${CMAKE_CURRENT_BINARY_DIR}/gemlet)
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package}/bin)
file(CREATE_LINK ${PROJECT_BINARY_DIR}/gemlet ${package}/bin/gemlet SYMBOLIC)
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/gemlet gemlet/*.py)
foreach(module ${modules} npu)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/gemlet/${module} ${package}/${module} SYMBOLIC)
endforeach()
