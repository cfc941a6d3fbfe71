// Makes the shell a script's, and brings it back to that state after a cell has been left in the middle.
#include <string.h>

#include "driver.h"

static sigset_t usual_mask;

char *copy_of(const char *text) {
  return strcpy(xrealloc(NULL, strlen(text) + 1), text);
}

sigset_t block_signals(void) {
  sigset_t all, before;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, &before);
  return before;
}

void restore_signals(sigset_t before) {
  sigprocmask(SIG_SETMASK, &before, NULL);
}

void unblock_signals(void) {
  restore_signals(usual_mask);
}

// A cell can unset FUNCNAME, but not BASH_SOURCE.
void *array_named(const char *name) {
  struct variable *variable = find_variable(name);
  return variable && variable->attributes & IS_ARRAY ? variable->value : NULL;
}

void unwind(void) {
  set_streams(-1, -1, -1);
  top_level_cleanup();
  // That may have brought back a stream that was redirected.
  set_streams(-1, -1, -1);
  leave_forgotten_functions();
  reread_variables();
  reset_expansions();
  unfreeze_jobs_list();
  forget_lost_jobs();
  running_trap = 0;
  evalnest = 0;
  executing_builtin = 0;
  unblock_signals();
}

void name_script(const char *name) {
  array_insert(array_named("BASH_SOURCE"), 0, name);
  xfree(dollar_vars[0]);
  dollar_vars[0] = copy_of(name);
}

void become_script(void) {
  sigprocmask(SIG_SETMASK, NULL, &usual_mask);
  // The command that has called this library never returns, so nothing may unwind it.
  clear_unwind_protect_list(0);
  parse_and_execute_level = 0;
  unwind();
  // These two tell `bash -c` from a script, which keeps a job that has ended until something waits for it.
  startup_state = 0;
  want_pending_command = 0;
  name_script("bash");
  assign("_", "bash");
  array_insert(array_named("BASH_LINENO"), 0, "0");
  array_insert(array_named("FUNCNAME"), 0, "main");
}
