# What Toolchain.cmake can only do once the project has begun.

# CMake leaves these out of every command. They would offer Linux's C headers where Darwin has none.
list(APPEND CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES
  /usr/include /usr/include/${CMAKE_LIBRARY_ARCHITECTURE} /usr/local/include)

# Puts an option after all others, for each target in a folder and below it.
function(append_option folder option)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  foreach(target ${targets})
    get_target_property(type ${target} TYPE)
    if(NOT type MATCHES "INTERFACE_LIBRARY|UTILITY")
      target_compile_options(${target} PRIVATE ${option})
    endif()
  endforeach()
  get_directory_property(children DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(child ${children})
    append_option(${child} ${option})
  endforeach()
endfunction()

# Nothing is run, and the Python module is not linked.
cmake_language(DEFER CALL append_option ${PROJECT_SOURCE_DIR} -O0)
set(no_code "SHELL:-fsyntax-only -Wno-unused-command-line-argument")
if(GEMLET_PYTHON)
  cmake_language(DEFER CALL append_option python ${no_code})
endif()
