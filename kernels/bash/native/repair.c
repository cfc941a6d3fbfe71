// Repairs what the shell leaves undone on its way out, since it does not expect to go on.
#include "driver.h"

// The shell keeps what it has worked out from these.
static const char *const CACHED[] = {"IFS", "PATH", "EXECIGNORE", "FUNCNEST", "OPTERR", "TZ", "LANG", "LC_COLLATE",
                                     "LC_CTYPE", "LC_MESSAGES", "LC_NUMERIC", "LC_TIME", "LC_ALL"};
static const char *const CALL_STACKS[] = {"BASH_SOURCE", "BASH_LINENO", "FUNCNAME"};
// A function puts these aside while it runs.
static const char *const TRAPS[] = {"DEBUG", "ERR", "RETURN"};

// From before the cell.
static struct {
  char *options, *actions[COUNT(TRAPS)];
  int dotglob;
} before;

void note_settings(void) {
  xfree(before.options);
  before.options = get_current_options();
  before.dotglob = glob_dot_filenames;
  for (size_t at = 0; at < COUNT(TRAPS); at++) {
    int trap = decode_signal(TRAPS[at], 0);
    xfree(before.actions[at]);
    before.actions[at] = has_action(trap) ? copy_of(trap_list[trap]) : NULL;
  }
  note_descriptors();
}

static void restore_settings(void) {
  set_current_options(before.options);
  set_shellopts();
  stupidly_hack_special_variables("BASH_COMPAT");
  stupidly_hack_special_variables("OPTIND");
  stupidly_hack_special_variables("GLOBIGNORE");
  glob_dot_filenames = before.dotglob;
  for (size_t at = 0; at < COUNT(TRAPS); at++) {
    int trap = decode_signal(TRAPS[at], 0);
    restore_default_signal(trap);
    if (before.actions[at]) set_signal(trap, before.actions[at]);
  }
  restore_descriptors();
}

// When `set -e` ends a function in an `eval`, a sourced file or a trap, the shell drops its notes of how to leave that.
// What the function had changed can then not be told from what the cell had, so both are undone.
void leave_forgotten_functions(void) {
  while (shell_variables != global_variables) {
    if (shell_variables->flags & IS_FUNCTION_SCOPE) {
      pop_var_context();
    } else {
      shell_variables = shell_variables->outer;
    }
  }
  variable_context = 0;
  this_shell_function = NULL;
  make_funcname_visible(0);
  if (!array_reference(array_named("BASH_SOURCE"), 1)) return;
  while (array_reference(array_named("BASH_SOURCE"), 1)) {
    pop_dollar_vars();
    for (size_t at = 0; at < COUNT(CALL_STACKS); at++) {
      array_shift(array_named(CALL_STACKS[at]), 1, DISPOSE_OF_ELEMENTS);
    }
  }
  restore_settings();
}

// A local variable may have gone unnoticed, or that of a command such as `IFS= read`.
void reread_variables(void) {
  for (size_t at = 0; at < COUNT(CACHED); at++) stupidly_hack_special_variables(CACHED[at]);
  if (posixly_correct && !find_variable("POSIXLY_CORRECT")) stupidly_hack_special_variables("POSIXLY_CORRECT");
  array_needs_making = 1;
}

// A failed expansion resets state that no exported function does, so this causes one.
void reset_expansions(void) {
  static char bad[] = "${%}";
  void *statuses = save_pipestatus_array();
  exit_immediately_on_error = 0;
  if (!sigsetjmp(top_level, 0)) expand_string_unsplit(bad, 0);
  restore_pipestatus_array(statuses);
  exit_immediately_on_error = errexit_flag;
}
