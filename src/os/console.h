// The process's standard streams, and the terminal that may be behind them.
#pragma once

#include <string_view>

namespace gemlet {

enum class StandardStream { input, output, errors };

// The number of a stream that was closed at the start would go to a file or a client's socket, and the log with it.
void reserve_standard_streams();

bool is_terminal(StandardStream stream);

// Of the terminal behind stderr, or 80 if there is none.
size_t terminal_columns();

// Writes all of `bytes`, with no buffer between. Returns 0 or an errno value, which is EINTR if a signal has asked the
// process to stop and the reader is not keeping up.
int write_all(StandardStream stream, std::string_view bytes);

// Makes the C library read characters by the user's locale, or by another if that one's encoding is not UTF-8.
void use_utf8_locale();

}  // namespace gemlet
