#pragma once

#include <string>

namespace gemlet {

std::string host_name();  // This machine's own.

bool is_ip_address(const std::string& name);  // Of version 4 or 6.

// Keeps a socket from the programs that this process starts.
void close_on_exec(int descriptor);

}  // namespace gemlet
