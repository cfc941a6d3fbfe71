// Calls the shell's built-in commands, and stands in front of four of them.
#include <pthread.h>
#include <stdio.h>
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

static int note_exit(WordList *words) {
  has_called_exit = true;
  return exit_builtin(words);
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

// Bash ignores `lastpipe` while it has job control, which a script has not.
static int allow_lastpipe(WordList *words) {
  static bool gave_up_jobs;
  int status = shopt_builtin(words);
  if (lastpipe_opt ? job_control : gave_up_jobs) {
    gave_up_jobs = lastpipe_opt;
    CALL(set_builtin, lastpipe_opt ? "+m" : "-m");
  }
  return status;
}

static void replace(const char *name, Builtin *function) {
  builtin_address_internal(name, 1)->function = function;
}

static void begin_subshell(void) {
  is_subshell = true;
  give_back_trap();
  // In a pipeline, the shell knows `return` by its address.
  replace("return", return_builtin);
  replace("shopt", shopt_builtin);
}

void wrap_builtins(void) {
  replace("exit", note_exit);
  replace("return", refuse_stray_return);
  replace("shopt", allow_lastpipe);
  replace("trap", trap_beside_ours);
  pthread_atfork(NULL, NULL, begin_subshell);
}
