#pragma once

#include <filesystem>
#include <string>

#include "cli/command_line.h"
#include "gemlet/locate.h"

namespace gemlet::cli {

// Shows a download on stderr, and stops it for Ctrl-C.
Download download_observer();

// The folder or file that -m stands for, downloaded if need be. Says so if it is the toy.
std::filesystem::path locate_model(const std::string& model);

// Loads the model, and tells the user the engine's notes.
Engine load_model(const Arguments& arguments);

}  // namespace gemlet::cli
