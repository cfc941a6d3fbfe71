// The kernel's loop. It prepares the shell for each cell, and answers the host when that has ended.
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "driver.h"

// The status of a cell that does not parse. The shell's message is in a file.
enum { UNPARSED = -1 };

static const char *marker, *syntax_file;

// Its folder has been deleted and made again, as by an undo.
static void return_to_folder(void) {
  char path[PATH_MAX];
  const char *folder = get_string_value("PWD");
  if (!folder || getcwd(path, sizeof path) || errno != ENOENT) return;
  // If it is still missing, the cell's commands say so.
  if (chdir(folder) != 0) errno = 0;
}

// A script expands no aliases, but one that is left at the end of a cell was meant for the next.
static void expand_first_aliases(void) {
  static bool has_had_aliases;
  void *aliases = has_had_aliases ? NULL : all_aliases();
  if (aliases) has_had_aliases = CALL(shopt_builtin, "-s", "expand_aliases") == 0;
  xfree(aliases);
}

// See src/workspace/bytecode.rs. The user's own setting stays.
static void forbid_bytecode(bool is_forbidden) {
  const char *value = get_string_value("PYTHONDONTWRITEBYTECODE");
  if (is_forbidden && !(value && *value)) CALL(export_builtin, "PYTHONDONTWRITEBYTECODE=for-this-cell");
  bool is_ours = value && strcmp(value, "for-this-cell") == 0;
  if (!is_forbidden && is_ours) CALL(unset_builtin, "-v", "PYTHONDONTWRITEBYTECODE");
}

// The driver's own code leaves `$_` and PIPESTATUS as the last cell did.
static int run_quietly(char *code) {
  const char *last_word = get_string_value("_");
  char *word = copy_of(last_word ? last_word : "");
  void *statuses = save_pipestatus_array();
  int status = 0;
  // Its functions have no limit.
  funcnest_max = 0;
  run_cell(code, &status, true);
  stupidly_hack_special_variables("FUNCNEST");
  restore_pipestatus_array(statuses);
  assign("_", word);
  xfree(word);
  return status;
}

static int run(const struct request *request, int status) {
  bool is_part = strchr(request->flags, 'p');
  return_to_folder();
  if (strchr(request->flags, 'h')) phash_flush();
  if (!is_part) expand_first_aliases();
  if (!is_whole(request->code, syntax_file)) return UNPARSED;
  forbid_bytecode(strchr(request->flags, 'b'));
  if (!open_streams(request->input)) {
    dprintf(ERRORS, "The cell did not run, since its input could not be opened: %s.\n", strerror(errno));
    return 1;
  }
  const char *nounset = minus_o_option_value("nounset") ? "-o" : "+o";
  const char *pipefail = minus_o_option_value("pipefail") ? "-o" : "+o";

  bool goes_on = run_cell(request->code, &status, is_part);

  if (!goes_on) leave_groups_behind();
  keep_streams(goes_on);
  set_streams(-1, -1, -1);
  if (errexit_flag && !is_part) CALL(set_builtin, "+e", nounset, "nounset", pipefail, "pipefail");
  CALL(set_builtin, "+knt");
  forbid_bytecode(false);
  return status;
}

// Returns the status for the host.
static int handle(const struct request *request) {
  // This is `$?` for the next cell.
  static int last_status;
  if (request->refused) {
    dprintf(ERRORS, "%s is read-only, so the cell did not run. Reset the shell.\n", request->refused);
    return 1;
  }
  if (strchr(request->flags, 'q')) return run_quietly(request->code);
  int status = run(request, last_status);
  // With no code it only ends a script, and the host has had that status unless the EXIT trap has changed it.
  if (!*request->code && status == last_status) return 0;
  last_status = status == UNPARSED ? 2 : status;
  return status;
}

static void answer(const char *id, int status) {
  const char *exited = has_called_exit ? "true" : "false";
  // One would cut short a write to a full pipe.
  sigset_t mask = block_signals();
  dprintf(ERRORS, "%s=%s\n", marker, id);
  dprintf(OUTPUT, "%s={\"done\":[%s,{\"data\":%d,\"exited\":%s}]}\n", marker, id, status, exited);
  restore_signals(mask);
  has_called_exit = false;
}

// Its arguments are the marker, the file for a syntax error, `cleanup_file`, and how long a stop waits for an EXIT trap.
static int serve(WordList *words) {
  char **arguments = strvec_from_word_list(words, 1, 0, NULL);
  if (marker) return 2;
  marker = arguments[0];
  syntax_file = arguments[1];
  cleanup_file = arguments[2];
  patience_ms = atol(arguments[3]);
  become_script();
  wrap_builtins();
  take_signals();
  for (;;) {
    struct request request = read_request();
    answer(request.id, handle(&request));
    free_request(&request);
  }
}
BUILTIN(_evalcell_serve, serve);

// Sets `$0` and `BASH_SOURCE`, for a file that is run as cells.
static int name(WordList *words) {
  char **arguments = strvec_from_word_list(words, 0, 0, NULL);
  if (arguments[0]) name_script(arguments[0]);
  xfree(arguments);
  return 0;
}
BUILTIN(_evalcell_name, name);
