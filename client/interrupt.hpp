#pragma once

#include <exception>

namespace powerinfer::client {

// Ctrl-C came while it was trapped.
class Interrupted : public std::exception {};

// From now on, Ctrl-C ends the program with kExitInterrupted. The daemon cancels the work of a client that has gone.
void exit_on_interrupt();

// From now on, Ctrl-C makes interrupt_descriptor() readable instead, until take_interrupt().
void trap_interrupts();
// -1 unless interrupts are trapped.
int interrupt_descriptor();
// Whether Ctrl-C came since the last call.
bool take_interrupt();

}  // namespace powerinfer::client
