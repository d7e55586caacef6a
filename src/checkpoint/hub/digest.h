#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "checkpoint/hub/listing.h"

struct evp_md_ctx_st;

namespace gemlet::hub {

// Computes the kind of hash that the hub lists for a file.
class Digest {
 public:
  explicit Digest(const RemoteFile& file);

  void add(std::string_view bytes);
  std::string finish();  // In hex.

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace gemlet::hub
