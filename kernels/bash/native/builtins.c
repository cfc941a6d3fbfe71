// Calls the shell's built-in commands, and stands in front of those that a cell needs changed.
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "driver.h"

bool has_called_exit;
static bool is_subshell;

bool is_kernel(void) {
  return !is_subshell && !subshell_argv;
}

int call(Builtin *builtin, const char *const *words) {
  WordList *list = strvec_to_word_list(words, 1, 0);
  this_command_name = NULL;
  int status = builtin(list);
  dispose_words(list);
  return status;
}

// An `eval` or a sourced file would catch its jump, and drop its notes of how to leave its functions.
static int exit_from_here(WordList *words) {
  // A bare `exit` in a trap looks at this.
  this_shell_builtin = exit_builtin;
  WordList *operands = words && strcmp(words->word->text, "--") == 0 ? words->next : words;
  // With too many it unwinds by itself, and the script goes on.
  if (!is_kernel() || (operands && operands->next)) return exit_builtin(words);
  sigjmp_buf outer;
  memcpy(outer, top_level, sizeof outer);
  volatile int failure = 0;
  if (!sigsetjmp(top_level, 0)) failure = exit_builtin(words);
  memcpy(top_level, outer, sizeof outer);
  if (failure) return failure;
  has_called_exit = true;
  end_cell(last_command_exit_value);
}

static bool are_errors_seen(void) {
  struct stat errors, null;
  if (fstat(2, &errors) != 0 || stat("/dev/null", &null) != 0) return false;
  return !S_ISCHR(errors.st_mode) || errors.st_rdev != null.st_rdev;
}

// A script learns that it was not sourced from a `return` that fails unseen. Any other is meant to stop it.
static int refuse_stray_return(WordList *words) {
  // A bare `return` in a trap looks at this.
  this_shell_builtin = return_builtin;
  int status = return_builtin(words);
  if (return_catch_flag || running_trap || !is_kernel() || !are_errors_seen()) return status;
  fputs("Use `exit' to end a cell.\n", stderr);
  fflush(stderr);
  end_cell(2);
}

static void replace(const char *name, Builtin *function) {
  builtin_address_internal(name, 1)->function = function;
}

static void begin_subshell(void) {
  if (is_subshell) return;
  is_subshell = true;
  await_group();
  drop_our_traps();
  // In a pipeline, the shell knows `return` by its address.
  replace("return", return_builtin);
}

void wrap_builtins(void) {
  replace("exit", exit_from_here);
  replace("kill", kill_with_groups);
  replace("return", refuse_stray_return);
  replace("trap", trap_beside_ours);
  pthread_atfork(hold_child, NULL, begin_subshell);
}
