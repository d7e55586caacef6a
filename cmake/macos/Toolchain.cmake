# Builds on Linux for a Mac with Apple silicon, with the Clang, Darwin headers and libc++ that Zig carries. It is for
# scripts/check_macos, which fills the folder GEMLET_SDK.
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES GEMLET_SDK)
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_PROCESSOR arm64)
set(CMAKE_SYSTEM_VERSION 22.4.0)
set(macos 13.3) # The first whose libc++ has to_chars for floating point.

# `zig c++` hides which version of macOS has which part of libc++, so Zig's Clang is called directly. These definitions
# stand for the header __config_site, which Zig leaves out.
set(flags --target=arm64-apple-macos${macos} -nostdinc -D_LIBCPP_ABI_VERSION=1 -D_LIBCPP_ABI_NAMESPACE=__1
  -D_LIBCPP_PSTL_BACKEND_SERIAL -D_LIBCPP_HARDENING_MODE=_LIBCPP_HARDENING_MODE_NONE
  -D_LIBCPP_ASSERTION_SEMANTIC_DEFAULT=_LIBCPP_ASSERTION_SEMANTIC_IGNORE)
foreach(feature FILESYSTEM LOCALIZATION MONOTONIC_CLOCK RANDOM_DEVICE TERMINAL THREADS UNICODE
    VENDOR_AVAILABILITY_ANNOTATIONS WIDE_CHARACTERS)
  list(APPEND flags -D_LIBCPP_HAS_${feature}=1)
endforeach()
foreach(folder libcxx/include libcxxabi/include include libc/include/any-darwin-any)
  list(APPEND flags -isystem ${GEMLET_SDK}/zig/lib/${folder})
endforeach()
list(APPEND flags -isystem ${GEMLET_SDK}/include)
list(APPEND flags -DBOOST_ASIO_HAS_STD_INVOKE_RESULT) # Debian 12's Boost is too old to notice; Homebrew's is not.
list(JOIN flags " " flags)

foreach(language C CXX)
  set(CMAKE_${language}_COMPILER ${GEMLET_SDK}/clang)
  set(CMAKE_${language}_FLAGS_INIT "${flags}")
  set(CMAKE_${language}_LINKER_LAUNCHER ${CMAKE_CURRENT_LIST_DIR}/link.sh ${GEMLET_SDK}/zig/zig aarch64-macos.${macos})
endforeach()
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
find_program(CMAKE_AR llvm-ar REQUIRED)
find_program(CMAKE_RANLIB llvm-ranlib REQUIRED)
set(CMAKE_INSTALL_NAME_TOOL false) # Nothing is installed.

# The libraries that CMake finds are Linux's. link.sh deals with them.
set(CMAKE_LIBRARY_ARCHITECTURE ${CMAKE_HOST_SYSTEM_PROCESSOR}-linux-gnu)
set(CMAKE_PROJECT_gemlet_INCLUDE ${CMAKE_CURRENT_LIST_DIR}/Project.cmake)
