#include <new>

#include "cli/command_line.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "os/console.h"

int main(int argc, char** argv) {
  using namespace gemlet::cli;
  try {
    gemlet::reserve_standard_streams();
    gemlet::handle_signals();
    Arguments arguments;
    arguments.options.should_stop = arguments.request.should_stop = gemlet::stop_requested;
    const Action action = parse_command_line(argc, argv, arguments);
    return action ? action() : kSuccess;
  } catch (const OutputClosed&) {
    return kSuccess;
  } catch (const gemlet::Error& error) {
    report_error(error.what());
    return error.kind() == gemlet::ErrorKind::usage ? kWrongCall : kFailure;
  } catch (const std::bad_alloc&) {
    report_error("out of memory; close other programs, or set a lower --memory or --context");
  } catch (const std::exception& error) {
    report_error(error.what());
  }
  return kFailure;
}
