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
using OwnedHandle = std::unique_ptr<void, void (*)(Handle)>;
using Names = const char* const*;

constexpr int kFloat32 = 1;
constexpr int kLogOnlyFatal = 4;

// A function at a place in the table. It returns a status, which is null for success.
template <class... Arguments>
struct Function {
  int place;
  int release = 0;  // The place of the function that releases what this one makes.
};

constexpr Function<int, const char*, Handle*> kCreateEnv{3, 92};
constexpr Function<Handle> kDisableTelemetryEvents{6};
constexpr Function<Handle, const char*, Handle, Handle*> kCreateSession{7, 95};
constexpr Function<Handle, Handle, Names, const Handle*, size_t, Names, size_t, Handle*> kRun{9, 96};
constexpr Function<Handle*> kCreateSessionOptions{10, 100};
constexpr Function<Handle> kDisableCpuMemArena{19};
constexpr Function<Handle, int> kSetIntraOpNumThreads{24};
constexpr Function<Handle, size_t*> kSessionGetOutputCount{31};
constexpr Function<Handle, size_t, Handle, char**> kSessionGetOutputName{37};
constexpr Function<Handle, const int64_t*, size_t, int, Handle*> kCreateTensorAsOrtValue{48, 96};
constexpr Function<Handle, void**> kGetTensorMutableData{51};
constexpr Function<Handle, int*> kGetTensorElementType{60};
constexpr Function<Handle, size_t*> kGetDimensionsCount{61};
constexpr Function<Handle, int64_t*, size_t> kGetDimensions{62};
constexpr Function<Handle, Handle*> kGetTensorTypeAndShape{65, 99};
constexpr Function<Handle, void*> kAllocatorFree{76};
constexpr Function<Handle*> kGetAllocatorWithDefaultOptions{78};

// The first call opens the library, or throws an error that says how to get it.
void* entry(int place);

inline OwnedHandle own(int release, Handle handle) {
  return {handle, reinterpret_cast<void (*)(Handle)>(entry(release))};
}
void check(Handle status);  // Throws a model error with its message.

template <class... Parameters, class... Arguments>
void call(Function<Parameters...> function, Arguments... arguments) {
  check(reinterpret_cast<Handle (*)(Parameters...)>(entry(function.place))(arguments...));
}

// For a function whose last parameter receives something new.
template <class... Parameters, class... Arguments>
OwnedHandle make(Function<Parameters...> function, Arguments... arguments) {
  Handle made = nullptr;
  call(function, arguments..., &made);
  return own(function.release, made);
}

}  // namespace gemlet::media::ort
