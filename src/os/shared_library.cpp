#include "os/shared_library.h"

#include <dlfcn.h>

#include "base/fail.h"

namespace gemlet {

SharedLibrary::SharedLibrary(const char* name) : handle_(::dlopen(name, RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) fail(ErrorKind::io, "cannot load {}: {}; install it", name, ::dlerror());
}

void* SharedLibrary::address_of(const char* name) const {
  void* address = ::dlsym(handle_, name);
  if (address == nullptr) fail(ErrorKind::io, "cannot load {}: {}; update the library", name, ::dlerror());
  return address;
}

bool is_library_installed(const char* name) {
#ifdef __GLIBC__
  // It searches as usual, and reports no error for a library that it finds but has not loaded.
  return ::dlopen(name, RTLD_LAZY | RTLD_NOLOAD) != nullptr || ::dlerror() == nullptr;
#else
  return ::dlopen(name, RTLD_LAZY) != nullptr;
#endif
}

void* find_in_library(const std::string& library, const char* function, std::string& cause) {
  void* handle = ::dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
#ifdef __GLIBC__
  if (handle == nullptr) handle = ::dlmopen(LM_ID_NEWLM, library.c_str(), RTLD_NOW | RTLD_LOCAL);
#endif
  void* address = handle != nullptr ? ::dlsym(handle, function) : nullptr;
  if (address == nullptr) cause = ::dlerror();
  return address;
}

}  // namespace gemlet
