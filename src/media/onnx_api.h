// The few functions of ONNX Runtime that gemlet calls.
//
// The library hands out its C interface as one table, whose entries never move. Naming them by place means that a build
// needs no header, and that any copy of the library will do, even the one inside the Python package.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace gemlet::media::ort {

using Handle = void*;  // An environment, a session, a tensor and so on.

constexpr int kFloat32 = 1;
constexpr int kLogOnlyFatal = 4;

// A function at a place in the table. It returns a status, which is null for success.
template <class... Arguments>
struct Function {
  int place;
};

constexpr Function<int, const char*, Handle*> kCreateEnv{3};
constexpr Function<Handle> kDisableTelemetryEvents{6};
constexpr Function<Handle, const char*, Handle, Handle*> kCreateSession{7};
constexpr Function<Handle, Handle, const char* const*, const Handle*, size_t, const char* const*, size_t, Handle*> kRun{
    9};
constexpr Function<Handle*> kCreateSessionOptions{10};
constexpr Function<Handle> kDisableCpuMemArena{19};
constexpr Function<Handle, int> kSetIntraOpNumThreads{24};
constexpr Function<Handle, size_t*> kSessionGetOutputCount{31};
constexpr Function<Handle, size_t, Handle, char**> kSessionGetOutputName{37};
constexpr Function<Handle, void*, size_t, const int64_t*, size_t, int, Handle*> kCreateTensorWithDataAsOrtValue{49};
constexpr Function<Handle, void**> kGetTensorMutableData{51};
constexpr Function<Handle, int*> kGetTensorElementType{60};
constexpr Function<Handle, size_t*> kGetDimensionsCount{61};
constexpr Function<Handle, int64_t*, size_t> kGetDimensions{62};
constexpr Function<Handle, Handle*> kGetTensorTypeAndShape{65};
constexpr Function<int, int, Handle*> kCreateCpuMemoryInfo{69};
constexpr Function<Handle, void*> kAllocatorFree{76};
constexpr Function<Handle*> kGetAllocatorWithDefaultOptions{78};

// By the place of the function that releases one.
enum class Kind {
  env = 92,
  status = 93,
  memory_info = 94,
  session = 95,
  value = 96,
  shape = 99,
  session_options = 100
};

using Owned = std::unique_ptr<void, void (*)(Handle)>;

// The first call opens the library, or throws an error that says how to get it.
void* entry(int place);

Owned own(Kind kind, Handle handle);
void check(Handle status);  // Throws a model error with its message.

template <class... Parameters, class... Arguments>
void call(Function<Parameters...> function, Arguments... arguments) {
  check(reinterpret_cast<Handle (*)(Parameters...)>(entry(function.place))(arguments...));
}

// For a function whose last parameter receives something new.
template <class... Parameters, class... Arguments>
Owned make(Kind kind, Function<Parameters...> function, Arguments... arguments) {
  Handle made = nullptr;
  call(function, arguments..., &made);
  return own(kind, made);
}

}  // namespace gemlet::media::ort
