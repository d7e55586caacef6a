#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "engine/engine_test.h"
#include "support/errors.h"
#include "support/temporary_folder.h"

namespace gemlet {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::SizeIs;

class Store : public EngineTest {
 protected:
  Store() { options.cache_dir = folder.path() / "prompts"; }

  // One request in a process of its own, as it were.
  Reply run(const Request& asked, const RandomModel& weights = model()) {
    return start(options, weights)->generate(asked, [&](const Event& event) {
      if (const auto* warning = std::get_if<Warning>(&event)) warnings.emplace_back(warning->text);
    });
  }

  std::vector<fs::path> files() const { return {fs::directory_iterator(options.cache_dir), fs::directory_iterator()}; }

  TemporaryFolder folder;
  Options options = exact();
  Request request = ask(bytes(60, 1), 4);
  std::vector<std::string> warnings;
};

TEST_F(Store, APromptOutlivesTheProcessInAFileForItsOwnerAlone) {
  const Reply first = run(request);
  const Reply second = run(request);
  EXPECT_EQ(second.stats.cached_tokens, 59);
  EXPECT_EQ(numbers(second), numbers(first));
  ASSERT_THAT(files(), SizeIs(1));
  EXPECT_EQ(fs::status(files().front()).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_EQ(fs::status(options.cache_dir).permissions(), fs::perms::owner_all);
  EXPECT_THAT(warnings, SizeIs(0));
}

TEST_F(Store, AFileServesAnotherContextButNoOtherModelOrFormat) {
  run(request);
  options.context = 100;
  EXPECT_EQ(run(request).stats.cached_tokens, 59);
  EXPECT_EQ(run(request, RandomModel(400, 64)).stats.cached_tokens, 0);
  options.kv = "8";
  EXPECT_EQ(run(request).stats.cached_tokens, 0);
  EXPECT_THAT(warnings, SizeIs(0));
}

TEST_F(Store, ADamagedFileIsDroppedWithAWarning) {
  const std::vector<float> expected = numbers(run(request));
  const fs::path path = files().front();
  const auto size = static_cast<std::streamoff>(fs::file_size(path));
  const auto expect_a_cold_run = [&] {
    const Reply reply = run(request);
    EXPECT_EQ(reply.stats.cached_tokens, 0);
    EXPECT_EQ(numbers(reply), expected);
    EXPECT_THAT(std::exchange(warnings, {}), ElementsAre(HasSubstr(path.string())));
  };
  for (const std::streamoff offset : std::vector<std::streamoff>{0, 8, 16, 24, 27, 28, size / 2, size - 1}) {
    std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
    const int byte = file.seekg(offset).get();
    file.seekp(offset).put(static_cast<char>(byte ^ 0x84)).flush();
    expect_a_cold_run();
  }
  for (const std::streamoff cut : std::vector<std::streamoff>{0, 10, size - 1}) {
    fs::resize_file(path, cut);
    expect_a_cold_run();
  }
}

TEST_F(Store, AFileThatCannotBeOpenedForNowIsKept) {
  const std::vector<float> expected = numbers(run(request));
  const fs::path path = files().front();
  const fs::path drive = folder.path() / "drive";
  fs::rename(path, folder.path() / "unmounted");
  fs::create_symlink(drive, path);
  EXPECT_EQ(numbers(run(request)), expected);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("is kept")));
  ASSERT_TRUE(fs::is_symlink(path));
  fs::rename(folder.path() / "unmounted", drive);
  EXPECT_EQ(run(request).stats.cached_tokens, 59);
}

TEST_F(Store, TheFilesUsedLongestAgoGoAndOtherFilesStay) {
  run(request);
  options.cache_dir_bytes = fs::file_size(files().front()) * 5 / 2;
  std::ofstream(options.cache_dir / "notes.txt") << "mine";
  const Request second = ask(bytes(60, 2), 1);
  run(second);
  for (const fs::path& file : files()) fs::last_write_time(file, fs::last_write_time(file) - std::chrono::hours(1));
  run(request);
  run(ask(bytes(60, 3), 1));
  EXPECT_THAT(files(), SizeIs(3));
  EXPECT_EQ(run(request).stats.cached_tokens, 59);
  EXPECT_EQ(run(second).stats.cached_tokens, 0);
  EXPECT_TRUE(fs::exists(options.cache_dir / "notes.txt"));
}

TEST_F(Store, BeingKilledInMidWriteOrAFullDiskLosesNothing) {
  options.device = Device::cpu;  // A process that has forked cannot use a GPU.
  run(request);
  const Request longer = ask(join(std::get<TokenIds>(request.prompt), bytes(60, 2)), 1);
  const auto with_files_limited = [&](bool fatally) {
    const pid_t child = ::fork();
    if (child == 0) {
      std::signal(SIGXFSZ, fatally ? +[](int) { std::raise(SIGKILL); } : SIG_IGN);
      const rlimit limit{5000, 5000};
      ::setrlimit(RLIMIT_FSIZE, &limit);
      ::_exit(run(longer).ids.size() == 1 && warnings.size() == 1 ? 0 : 1);
    }
    int status = 0;
    ::waitpid(child, &status, 0);
    return status;
  };
  EXPECT_EQ(with_files_limited(false), 0);
  EXPECT_THAT(files(), SizeIs(1));
  const int status = with_files_limited(true);
  EXPECT_EQ(WTERMSIG(status), SIGKILL);
  EXPECT_THAT(files(), SizeIs(2));

  for (const fs::path& file : files()) fs::last_write_time(file, fs::last_write_time(file) - std::chrono::hours(1));
  const Reply reply = run(longer);
  EXPECT_EQ(reply.stats.cached_tokens, 59);
  EXPECT_EQ(numbers(reply), cold(longer, options));
  EXPECT_THAT(files(), SizeIs(2));  // The unfinished one has made way.
  EXPECT_THAT(warnings, SizeIs(0));
}

TEST_F(Store, TheBestOfManyFilesIsFoundAndOneThatAnotherProcessAddsToo) {
  const auto engine = start(options);
  const auto branch = [](int shared, uint32_t seed) { return join(bytes(shared, 1), bytes(150 - shared, seed)); };
  for (uint32_t seed = 2; seed < 14; ++seed) run(ask(branch(10 * static_cast<int>(seed), seed), 0));
  const Request known = ask(join(branch(70, 7), bytes(5, 20)), 3);
  const Reply reply = engine->generate(known);
  EXPECT_EQ(reply.stats.cached_tokens, 149);
  EXPECT_EQ(numbers(reply), cold(known));

  const Request later = ask(bytes(200, 30), 3);
  run(later);
  EXPECT_EQ(engine->generate(later).stats.cached_tokens, 199);
}

TEST_F(Store, AFolderThatCannotBeMadeIsRefusedAtOnce) {
  std::ofstream(options.cache_dir) << "a file";
  EXPECT_THAT([&] { start(options); }, FailsWith(ErrorKind::io, "--cache-dir", options.cache_dir.string()));
}

}  // namespace
}  // namespace gemlet
