#pragma once

#include "gemlet/engine.h"

namespace gemlet::cli {

// Shows warnings and the progress of a long prompt on stderr, but none of the reply.
EventHandler show_progress();

// Generates a reply and shows it as it comes: the answer on stdout, progress and reasoning on stderr. The last line is
// ended, whatever happens.
Reply stream_answer(Engine& engine, const Request& request);

// Tells the user if the reply was cut short for want of room, and returns whether it was.
bool report_if_cut_short(const Engine& engine, const Request& request, const Reply& reply);

// False, after an error message, if there is a schema and the answer broke off. A script would take its start for JSON
// that fits.
bool check_fits_schema(const Request& request, const Reply& reply);

}  // namespace gemlet::cli
