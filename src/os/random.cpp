#include "os/random.h"

#include <sys/random.h>
#include <unistd.h>

namespace gemlet {

bool fill_with_random(std::span<uint8_t> bytes) { return ::getentropy(bytes.data(), bytes.size()) == 0; }

}  // namespace gemlet
