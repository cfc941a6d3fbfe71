// Makes the shell a script's, and brings it back to that state after a cell has been left in the middle.
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "driver.h"

static sigset_t usual_mask;
static const char *const CALL_STACKS[] = {"BASH_SOURCE", "BASH_LINENO", "FUNCNAME"};

void set_streams(int input, int output, int errors) {
  // It must not get the number of a stream that a cell has closed.
  int opened = open("/dev/null", O_RDWR), null = fcntl(opened, F_DUPFD, 3);
  close(opened);
  const int sources[] = {input, output, errors};
  for (int stream = 0; stream < 3; stream++) dup2(sources[stream] < 0 ? null : sources[stream], stream);
  close(null);
}

void block_signals(void) {
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, NULL);
}

void unblock_signals(void) {
  sigprocmask(SIG_SETMASK, &usual_mask, NULL);
}

// A cell can unset FUNCNAME, but not BASH_SOURCE.
static void *array_named(const char *name) {
  struct variable *variable = find_variable(name);
  return variable && variable->attributes & IS_ARRAY ? variable->value : NULL;
}

// On its way out of an `eval` or a sourced file, the shell drops its notes of how to leave the functions in that.
static void leave_forgotten_functions(void) {
  for (int depth = variable_context; depth > 0; depth--) pop_context();
  if (reset_local_contexts && shell_variables != global_variables) reset_local_contexts();
  variable_context = 0;
  while (array_reference(array_named("BASH_SOURCE"), 1)) {
    pop_dollar_vars();
    for (int stack = 0; stack < 3; stack++) array_shift(array_named(CALL_STACKS[stack]), 1, DISPOSE_OF_ELEMENTS);
  }
  this_shell_function = NULL;
  make_funcname_visible(0);
}

// A failed expansion resets state that no exported function does, so this causes one.
static void reset_expansions(void) {
  static char bad[] = "${%}";
  exit_immediately_on_error = 0;
  if (!sigsetjmp(top_level, 0)) expand_string_unsplit(bad, 0);
  exit_immediately_on_error = errexit_flag;
}

void unwind(void) {
  set_streams(-1, -1, -1);
  top_level_cleanup();
  // That may have brought back a stream that was redirected.
  set_streams(-1, -1, -1);
  leave_forgotten_functions();
  reset_expansions();
  unfreeze_jobs_list();
  running_trap = 0;
  evalnest = 0;
  executing_builtin = 0;
  unblock_signals();
}

void name_script(const char *name) {
  array_insert(array_named("BASH_SOURCE"), 0, name);
  dollar_vars[0] = strcpy(xrealloc(dollar_vars[0], strlen(name) + 1), name);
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
  array_insert(array_named("BASH_LINENO"), 0, "0");
  array_insert(array_named("FUNCNAME"), 0, "main");
}
