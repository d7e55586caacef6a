#pragma once

#include <dlfcn.h>

#include <type_traits>

#include "base/fail.h"

namespace gemlet {

// A system library that is opened on first use, and stays open until the process ends.
class SharedLibrary {
 public:
  explicit SharedLibrary(const char* name) : handle_(::dlopen(name, RTLD_NOW | RTLD_LOCAL)) {
    if (handle_ == nullptr) fail(ErrorKind::io, "cannot load {}: {}; install it", name, ::dlerror());
  }

  template <class Function>
  Function* find(const char* name) const {
    void* address = ::dlsym(handle_, name);
    if (address == nullptr) fail(ErrorKind::io, "cannot load {}: {}; update the library", name, ::dlerror());
    return reinterpret_cast<Function*>(address);
  }

 private:
  void* handle_;
};

// In a struct that begins with a SharedLibrary called `library`, declares a pointer to one of its functions.
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is the name being declared.
#define GEMLET_IMPORT(function) \
  std::add_pointer_t<decltype(::function)> function = library.find<decltype(::function)>(#function)
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace gemlet
