// The program's two outputs. Text bound for a terminal loses its control characters, so that neither a model nor a
// server can send it escape sequences; a file or a pipe gets the exact bytes.
#pragma once

#include <exception>
#include <string_view>

namespace gemlet::cli {

// Whoever was reading stdout has gone, as `head` does.
struct OutputClosed : std::exception {};

// To stdout, at once. Throws OutputClosed, or an `io` error.
void print(std::string_view text);

// The rest go to stderr.
void print_dimmed(std::string_view text);
void report(std::string_view line);  // Dimmed.
void report_error(std::string_view message);

// Shows one line on a terminal until the next one replaces it, or any other output does.
void show_status(std::string_view line);
void clear_status();

bool stderr_is_terminal();

}  // namespace gemlet::cli
