// Ends a cell when the host stops it, and at a SIGINT, SIGTERM or SIGPIPE that it does not trap.
//
// A handler can't safely leave a command, so those signals have a trap that does. `trap` does not list it.
#include <errno.h>
#include <string.h>
#include <time.h>

#include "driver.h"

volatile sig_atomic_t ending_signal;
long patience_ms;

static char OUR_ACTION[] = "_evalcell_stop";
static const int FATAL[] = {SIGINT, SIGTERM, SIGPIPE};
// A stop borrows the trap of SIGINT, whose action waits here.
static char *volatile own_action;
static volatile sig_atomic_t is_borrowed;
static volatile long stopped_at_ms;

static long now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

// It acts as Ctrl-C does, which no command outlasts: one whose substitution was cut short never runs.
static void interrupt(bool ends_wait) {
  ending_signal = SIGINT;
  interrupt_state = 1;
  if (ends_wait) wait_signal_received = SIGINT;
  if (signal_is_ignored(SIGINT) || signal_in_progress(SIGINT)) return;
  // The shell runs this trap before it unwinds, so the EXIT trap still has its function's variables.
  if (!is_borrowed) own_action = trap_list[SIGINT];
  is_borrowed = 1;
  trap_list[SIGINT] = OUR_ACTION;
  Builtin *running = this_shell_builtin;
  // By this the handler knows that it must end a `wait`.
  if (!ends_wait) this_shell_builtin = NULL;
  trap_handler(SIGINT);
  this_shell_builtin = running;
}

static void press_stop(void) {
  if (!stopped_at_ms) stopped_at_ms = now_ms();
  long waited_ms = now_ms() - stopped_at_ms;
  if (waited_ms >= patience_ms) signal_detached_commands(waited_ms >= 2 * patience_ms ? SIGKILL : SIGTERM);
  // Our trap must not be interrupted, and the EXIT trap has time to clean up.
  bool is_ending = phase == ENDING || (is_borrowed && signal_in_progress(SIGINT));
  if (waited_ms >= patience_ms) {
    interrupt(true);
  } else if (!is_ending) {
    interrupt(!is_wait_reaping());
  }
}

// The host sends it until the cell has ended, so none is missed if one comes with a `fork`'s.
static void on_sigurg(int signal) {
  (void)signal;
  int error = errno;
  if (!release_child() && is_kernel() && phase != IDLE) press_stop();
  errno = error;
}

void handle_sigurg(void) {
  // With no SA_RESTART, it ends a `read` that waits.
  struct sigaction action = {.sa_handler = on_sigurg};
  // The shell must not reap a process while the handler uses its id.
  sigemptyset(&action.sa_mask);
  sigaddset(&action.sa_mask, SIGCHLD);
  sigaction(SIGURG, &action, NULL);
}

static int stop(WordList *words) {
  (void)words;
  if (!is_kernel()) return 2;
  // Before Bash 5.1, an interrupt's trap is not always marked as running.
  if (!ending_signal) ending_signal = running_trap ? running_trap - 1 : SIGINT;
  end_cell(trap_saved_exit_value);
}
BUILTIN(_evalcell_stop, stop);

static void give_back_trap(void) {
  if (is_borrowed) trap_list[SIGINT] = own_action;
  is_borrowed = 0;
}

bool has_action(int trap) {
  return trap_list[trap] && trap_list[trap] != (char *)SIG_IGN;
}

static bool is_ours(int signal) {
  return has_action(signal) && strcmp(trap_list[signal], OUR_ACTION) == 0;
}

static void set_our_traps(void) {
  for (size_t at = 0; at < COUNT(FATAL); at++) {
    if (trap_list[FATAL[at]]) continue;
    // A trap may remove itself and send its signal again. Before Bash 5.1, ours would not run inside it.
    run_trap_cleanup(FATAL[at]);
    set_signal(FATAL[at], OUR_ACTION);
  }
  handle_sigurg();
}

void drop_our_traps(void) {
  give_back_trap();
  // Before Bash 5.1, a child loses a trapped signal that comes as it begins, as in `sleep 9 & kill $!`.
  for (size_t at = 0; at < COUNT(FATAL); at++) {
    if (is_ours(FATAL[at])) signal(FATAL[at], SIG_DFL);
  }
}

void take_signals(void) {
  // An `exec` that failed has reset the handlers.
  set_sigchld_handler();
  for (int signal = 1; signal < NSIG; signal++) {
    if (has_action(signal)) set_signal(signal, trap_list[signal]);
    // It came between cells, so it was not meant for this one.
    if (is_ours(signal)) pending_traps[signal] = 0;
  }
  set_our_traps();
  ending_signal = 0;
  stopped_at_ms = 0;
}

void forget_signals(void) {
  give_back_trap();
  // A script would never run these, and `wait` would take one for a signal that has just come.
  for (int signal = 1; signal < NSIG; signal++) pending_traps[signal] = 0;
  // The shell marks a trap until it returns, which one that ended the cell never did.
  for (int trap = 0; trap <= decode_signal("RETURN", 0); trap++) run_trap_cleanup(trap);
  // The signal may have come during a `wait`, or between the processes of a pipeline.
  wait_signal_received = wait_intr_flag = 0;
  pipeline_pgrp = 0;
  stop_making_children();
}

static int trap_without_ours(WordList *words) {
  give_back_trap();
  char *hidden[COUNT(FATAL)];
  for (size_t at = 0; at < COUNT(FATAL); at++) {
    hidden[at] = is_ours(FATAL[at]) ? trap_list[FATAL[at]] : NULL;
    if (hidden[at]) trap_list[FATAL[at]] = NULL;
  }
  int status = trap_builtin(words);
  for (size_t at = 0; at < COUNT(FATAL); at++) xfree(hidden[at]);
  if (is_kernel()) set_our_traps();
  return status;
}

int trap_beside_ours(WordList *words) {
  sigset_t mask = block_signals();
  // The shell would act on an interrupt while our traps are missing.
  int status = interrupt_state ? 128 + SIGINT : trap_without_ours(words);
  restore_signals(mask);
  return status;
}
