#include "hub/digest.h"

#include <openssl/evp.h>

#include <array>

#include "base/fail.h"

namespace gemlet::hub {
namespace {

void check(bool succeeded) {
  if (!succeeded) fail(ErrorKind::io, "OpenSSL cannot compute a hash; check its configuration");
}

}  // namespace

Digest::Digest(const EVP_MD* algorithm) : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  check(context_ != nullptr && EVP_DigestInit(context_.get(), algorithm) == 1);
}

Digest Digest::sha256() { return Digest(EVP_sha256()); }

Digest Digest::sha1() { return Digest(EVP_sha1()); }

Digest Digest::git_blob(uint64_t size) {
  Digest digest = sha1();
  digest.add(fmt::format("blob {}{}", size, '\0'));
  return digest;
}

void Digest::add(std::string_view bytes) { check(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()) == 1); }

std::string Digest::finish() {
  std::array<unsigned char, EVP_MAX_MD_SIZE> hash{};
  unsigned size = 0;
  check(EVP_DigestFinal(context_.get(), hash.data(), &size) == 1);
  std::string hex;
  for (unsigned i = 0; i < size; ++i) hex += fmt::format("{:02x}", hash[i]);
  return hex;
}

}  // namespace gemlet::hub
