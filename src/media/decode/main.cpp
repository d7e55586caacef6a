// gemlet-decode does the jobs that come on its standard input, until one fails or none has come for a while.
#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <thread>

#include "media/decode/decode.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace gemlet::media {
namespace {

constexpr int kIdleMilliseconds = 5000;
constexpr int kMostJobs = 1000;                   // So that no library's leak adds up.
constexpr itimerval kPageTime{.it_value = {60}};  // Of the processor's, from one record to the next.

FILE* const kAnswers = ::fdopen(::dup(STDOUT_FILENO), "w");

struct JobMessage {
  DecodeJob job;
  iovec data{&job, sizeof job};
  alignas(cmsghdr) char rights[CMSG_SPACE(sizeof(int))]{};
  msghdr header{.msg_iov = &data, .msg_iovlen = 1, .msg_control = rights, .msg_controllen = sizeof rights};
  cmsghdr* descriptor = reinterpret_cast<cmsghdr*>(rights);
};

// Only Linux enforces this. It counts the stacks of threads, which are hardly used; libheif starts one for each core.
void limit_memory(const DecodeJob& job) {
  uint64_t pages = 0;
  std::ifstream status("/proc/self/statm");
  for (int field = 0; field < 6; ++field) status >> pages;  // The last is the data that it has already.
  const uint64_t threads = job.reader == Reader::heif ? 12 + std::thread::hardware_concurrency() : 2;
  rlimit limit{};
  ::getrlimit(RLIMIT_DATA, &limit);
  limit.rlim_cur = std::min<rlim_t>(limit.rlim_max, pages * ::sysconf(_SC_PAGESIZE) + job.memory + threads * 8 * kMiB);
  if (status) ::setrlimit(RLIMIT_DATA, &limit);
}

[[noreturn]] void give_up(Record::Kind kind, std::string_view why) {
  send({.kind = kind, .bytes = why.size()}, why.data());
  ::_exit(1);
}

// Libraries that find no memory may log it, and carry on without a part of the picture.
void on_log(const char* /*domain*/, GLogLevelFlags /*level*/, const char* message, void* /*data*/) {
  if (errno == ENOMEM) give_up(Record::exhausted, "");
  if (library_log.size() < kMiB) library_log.append(message).push_back('\n');
}

void serve(const DecodeJob& job, int input) try {
  const size_t size = std::max<off_t>(::lseek(input, 0, SEEK_END), 0);
  void* address = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, input, 0);
  if (address == MAP_FAILED && size > 0) fail(ErrorKind::media, "cannot be read: {}", std::strerror(errno));
  const std::string_view file(static_cast<const char*>(address), size);
  limit_memory(job);
  ::setitimer(ITIMER_PROF, &kPageTime, nullptr);
  library_log.clear();
  errno = 0;
  if (job.reader == Reader::pdf) decode_pdf(job, file);
  if (job.reader < Reader::pdf) decode_pictures(job, input, file);
  const bool declined = job.reader == Reader::sound && !decode_sound(job, input, file);
  ::munmap(address, size);
  ::close(input);
#ifdef __GLIBC__
  ::malloc_trim(0);  // The request's reservation ends with this job.
#endif
  send({declined ? Record::declined : Record::done});
} catch (const Error& error) {
  give_up(Record::refused, error.what());
} catch (const std::bad_alloc&) {
  give_up(Record::exhausted, "");
} catch (const std::exception& error) {
  give_up(errno == ENOMEM || says_out_of_memory(error.what()) ? Record::exhausted : Record::damaged, error.what());
}

}  // namespace

void send(Record record, const void* bytes) {
  ::setitimer(ITIMER_PROF, &kPageTime, nullptr);
  std::fwrite(&record, sizeof record, 1, kAnswers);
  std::fwrite(bytes, 1, record.bytes, kAnswers);
  std::fflush(kAnswers);
}

bool begin(const DecodeJob& job, Survey found) {
  found.working_bytes += kDecoderBytes;
  send({Record::survey, found});
  return !job.survey_only;
}

}  // namespace gemlet::media

int main(int /*count*/, char** arguments) {
  using namespace gemlet::media;
  ::dup2(STDERR_FILENO, STDOUT_FILENO);  // So that nothing that a library prints gets among the answers.
  std::signal(SIGPROF, [](int) { give_up(Record::refused, "takes over a minute to decode one page"); });
  ::setenv("VIPS_DISC_THRESHOLD", "1000g", 1);  // No temporary files.
  // A release brings its own libvips, which must not load the system's modules.
  const std::filesystem::path own_vips = std::filesystem::path(arguments[0]).replace_filename("vips");
  if (::access(own_vips.c_str(), F_OK) == 0) ::setenv("VIPSHOME", own_vips.c_str(), 1);
  g_log_set_default_handler(on_log, nullptr);
  if (VIPS_INIT(arguments[0]) != 0) return 1;
  vips_concurrency_set(1);
  vips_cache_set_max(0);
  vips_operation_block_set("VipsForeignLoad", 1);  // Each job allows the one loader that it needs.

  pollfd jobs{STDIN_FILENO, POLLIN};
  for (int done = 0; done<kMostJobs&& ::poll(&jobs, 1, kIdleMilliseconds)> 0; ++done) {
    JobMessage message;
    if (::recvmsg(STDIN_FILENO, &message.header, MSG_WAITALL) != sizeof(DecodeJob)) break;
    serve(message.job, gemlet::load_unaligned<int>(CMSG_DATA(message.descriptor)));
  }
  ::_exit(0);
}
