#include "checkpoint/hub/digest.h"

#include <openssl/evp.h>

#include <array>

#include "base/shared_library.h"

namespace gemlet::hub {
namespace {

struct Crypto {
  SharedLibrary library{GEMLET_LIBCRYPTO};
  GEMLET_IMPORT(EVP_MD_CTX_new);
  GEMLET_IMPORT(EVP_MD_CTX_free);
  GEMLET_IMPORT(EVP_sha1);
  GEMLET_IMPORT(EVP_sha256);
  GEMLET_IMPORT(EVP_DigestInit);
  GEMLET_IMPORT(EVP_DigestUpdate);
  GEMLET_IMPORT(EVP_DigestFinal);
};

const Crypto& crypto() {
  static const Crypto functions;
  return functions;
}

void check(bool succeeded) {
  if (!succeeded) fail(ErrorKind::io, "OpenSSL cannot compute a hash; check its configuration");
}

}  // namespace

Digest::Digest(const EVP_MD* algorithm) : context_(crypto().EVP_MD_CTX_new(), crypto().EVP_MD_CTX_free) {
  check(context_ != nullptr && crypto().EVP_DigestInit(context_.get(), algorithm) == 1);
}

Digest Digest::sha256() { return Digest(crypto().EVP_sha256()); }

Digest Digest::sha1() { return Digest(crypto().EVP_sha1()); }

Digest Digest::git_blob(uint64_t size) {
  Digest digest = sha1();
  digest.add(fmt::format("blob {}{}", size, '\0'));
  return digest;
}

void Digest::add(std::string_view bytes) {
  check(crypto().EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()) == 1);
}

std::string Digest::finish() {
  std::array<unsigned char, EVP_MAX_MD_SIZE> hash{};
  unsigned size = 0;
  check(crypto().EVP_DigestFinal(context_.get(), hash.data(), &size) == 1);
  std::string hex;
  for (unsigned i = 0; i < size; ++i) hex += fmt::format("{:02x}", hash[i]);
  return hex;
}

}  // namespace gemlet::hub
