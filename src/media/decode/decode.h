// The parts of gemlet-decode. An Error that they throw says what the file is or has; any other exception, how it is
// damaged.
#pragma once

#include <vips/vips8>

#include <algorithm>
#include <functional>
#include <memory>
#include <string>

#include "base/fail.h"
#include "media/limits.h"
#include "media/protocol.h"

namespace gemlet::media {

using vips::VImage;
template <class T>
using Owned = std::unique_ptr<T, void (*)(void*)>;

inline std::string library_log;  // The start of what the libraries have logged during this job.

bool begin(const DecodeJob& job, Survey found);  // Sends the survey, and says whether to go on.
void send(Record record, const void* bytes = "");

inline void check_pages(int pages) {
  if (pages > kMostPages) fail(ErrorKind::media, "has more than the limit of {} pages; give a part of it", kMostPages);
}

void decode_pictures(const DecodeJob& job, int input, std::string_view file);
void decode_pdf(const DecodeJob& job, std::string_view file);
bool decode_sound(const DecodeJob& job, int input,
                  std::string_view file);  // False to decline it. A pipe has no `file`.

// Lays it on a ground if `alpha` says that a band after the colours is that. It may be opened twice.
Picture render(const std::function<VImage()>& open, bool alpha, Orientation orientation, const Sizing& sizing);

}  // namespace gemlet::media
