#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

struct evp_md_ctx_st;
struct evp_md_st;

namespace gemlet::hub {

// Computes a hash of the kinds that the hub lists.
class Digest {
 public:
  static Digest sha256();
  static Digest sha1();
  static Digest git_blob(uint64_t size);

  void add(std::string_view bytes);
  std::string finish();  // In hex.

 private:
  explicit Digest(const evp_md_st* algorithm);

  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace gemlet::hub
