#pragma once

#include <gmock/gmock.h>

#include "checkpoint/samples.h"
#include "gemlet/error.h"

namespace gemlet {

// The files stay readable through the checkpoint after their folder is gone.
inline Checkpoint open_files(const Files& files, const std::string& entry = "") {
  const TemporaryFolder folder;
  return open_checkpoint(write_files(folder, files) / entry);
}

inline void expect_sample(const Checkpoint& checkpoint, const Sample& sample = {}) {
  EXPECT_EQ(checkpoint.config, sample.config());
  EXPECT_THAT(wrong_tensors(checkpoint, sample), testing::IsEmpty());
}

// `action` must be refused with a message that has all of `words`.
inline void expect_refusal(const std::function<void()>& action, const std::vector<std::string>& words) {
  try {
    action();
    ADD_FAILURE() << "no refusal with " << testing::PrintToString(words);
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), ErrorKind::model) << error.what();
    for (const std::string& word : words) EXPECT_THAT(error.what(), testing::HasSubstr(word));
  }
}

inline void expect_refusal(const Files& files, const std::vector<std::string>& words) {
  const TemporaryFolder folder;
  write_files(folder, files);
  expect_refusal([&] { open_checkpoint(folder.path()); }, words);
}

// A valid GGUF with the members of a JSON merge patch applied to its metadata.
inline Files with_keys(const std::string& patch) {
  GgufDraft draft = draft_gguf();
  draft.keys.merge_patch(json::parse("{" + patch + "}"));
  return draft.files();
}

inline Files edited(Files files, const std::string& name, std::string_view from, std::string_view to) {
  files[name] = replaced(files.at(name), from, to);
  return files;
}

}  // namespace gemlet
