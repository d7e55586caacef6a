#pragma once

#include <string>
#include <type_traits>

namespace gemlet {

// A system library that is opened on first use, and stays open until the process ends.
class SharedLibrary {
 public:
  explicit SharedLibrary(const char* name);

  template <class Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(address_of(name));
  }

 private:
  void* address_of(const char* name) const;

  void* handle_;
};

// Whether the system's loader would find it. With glibc, this does not load it.
bool is_library_installed(const char* name);

// For a library that may be absent, or may come from another distribution: the address of one of its functions, or null
// and the cause. A library that needs the newer libstdc++ that lies beside it gets a namespace of its own.
void* find_in_library(const std::string& library, const char* function, std::string& cause);

// In a struct that begins with a SharedLibrary called `library`, declares a pointer to one of its functions.
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is the name being declared.
#define GEMLET_IMPORT(function) \
  std::add_pointer_t<decltype(::function)> function = library.find<decltype(::function)>(#function)
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace gemlet
