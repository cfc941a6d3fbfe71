// Takes the host's requests, and answers each when its cell has ended. src/lang/bash/request.rs has their format.
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "driver.h"

// The status of a cell that does not parse. The shell's message is in a file.
enum { UNPARSED = -1 };

struct request {
  char *id, *flags, *input, *code;
  // The name of a variable that could not be set.
  char *refused;
};

static const char *marker, *syntax_file;

// The caller frees it. The shell exits if the host has gone.
static char *read_field(void) {
  static char buffer[1 << 16];
  static size_t start, end;
  char *field = NULL;
  for (size_t length = 0;;) {
    if (start == end) {
      ssize_t count = zread(REQUESTS, buffer, sizeof buffer);
      if (count <= 0) exit_shell(0);
      start = 0;
      end = (size_t)count;
    }
    const char *last = memchr(buffer + start, 0, end - start);
    size_t count = last ? (size_t)(last - buffer) + 1 - start : end - start;
    field = xrealloc(field, length + count);
    memcpy(field + length, buffer + start, count);
    length += count;
    start += count;
    if (last) return field;
  }
}

static bool assign(const char *name, const char *value) {
  // As an integer or a reference, the old variable would evaluate the text.
  CALL(unset_builtin, "-n", name);
  if (CALL(unset_builtin, "-v", name) != 0) return false;
  CALL(printf_builtin, "-v", name, "%s", value);
  // Under `set -a` it would reach every program.
  CALL(export_builtin, "-n", name);
  return true;
}

static struct request read_request(void) {
  struct request request = {.id = read_field()};
  request.flags = read_field();
  request.input = read_field();
  char *name;
  while (*(name = read_field())) {
    char *value = read_field();
    if (assign(name, value) || request.refused) {
      xfree(name);
    } else {
      request.refused = name;
    }
    xfree(value);
  }
  xfree(name);
  request.code = read_field();
  return request;
}

static bool parses_whole(char *code, int errors) {
  if (!parses(code, errors)) return false;
  if (!strstr(code, "<<")) return true;
  // A here-document with no end is only a warning, but it takes the closing brace too.
  size_t size = strlen(code) + sizeof "{ :; \n}";
  char *group = xrealloc(NULL, size);
  snprintf(group, size, "{ :; %s\n}", code);
  bool is_valid = parses(group, errors);
  xfree(group);
  return is_valid;
}

static bool is_whole(char *code) {
  if (parses_whole(code, -1)) return true;
  // The cell may turn this option on before its patterns are read.
  bool tries_extglob = strstr(code, "extglob") && CALL(shopt_builtin, "-q", "extglob") != 0;
  if (tries_extglob) CALL(shopt_builtin, "-s", "extglob");
  int opened = open(syntax_file, O_WRONLY | O_CREAT | O_TRUNC | O_NONBLOCK, 0600);
  bool is_valid = parses_whole(code, opened);
  close(opened);
  set_streams(-1, -1, -1);
  if (tries_extglob) CALL(shopt_builtin, "-u", "extglob");
  return is_valid;
}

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
  if (!is_forbidden && value && strcmp(value, "for-this-cell") == 0) CALL(unset_builtin, "-v", "PYTHONDONTWRITEBYTECODE");
}

static int run(const struct request *request, int status) {
  bool is_part = strchr(request->flags, 'p'), is_quiet = strchr(request->flags, 'q');
  if (request->refused) {
    dprintf(ERRORS, "%s is read-only, so the cell did not run. Reset the shell.\n", request->refused);
    return 1;
  }
  return_to_folder();
  if (strchr(request->flags, 'h')) phash_flush();
  if (!is_part) expand_first_aliases();
  if (!is_whole(request->code)) return UNPARSED;
  forbid_bytecode(strchr(request->flags, 'b'));
  if (!is_quiet && !open_streams(request->input)) {
    dprintf(ERRORS, "The cell did not run, since its input could not be opened: %s.\n", strerror(errno));
    return 1;
  }
  const char *nounset = minus_o_option_value("nounset") ? "-o" : "+o";
  const char *pipefail = minus_o_option_value("pipefail") ? "-o" : "+o";

  bool goes_on = run_cell(request->code, &status, is_part);

  if (!is_quiet) keep_streams(goes_on);
  set_streams(-1, -1, -1);
  if (errexit_flag && !is_part) CALL(set_builtin, "+e", nounset, "nounset", pipefail, "pipefail");
  CALL(set_builtin, "+knt");
  resume_job_control();
  forbid_bytecode(false);
  return status;
}

static void answer(const char *id, int status) {
  const char *exited = has_called_exit ? "true" : "false";
  // One would cut short a write to a full pipe.
  block_signals();
  dprintf(ERRORS, "%s=%s\n", marker, id);
  dprintf(OUTPUT, "%s={\"done\":[%s,{\"data\":%d,\"exited\":%s}]}\n", marker, id, status, exited);
  unblock_signals();
  has_called_exit = false;
}

// Its arguments are the marker, the file for a syntax error, and how long a stop waits for an EXIT trap.
static int serve(WordList *words) {
  char **arguments = strvec_from_word_list(words, 1, 0, NULL);
  if (marker) return 2;
  marker = arguments[0];
  syntax_file = arguments[1];
  patience_ms = atol(arguments[2]);
  become_script();
  wrap_builtins();
  take_signals();
  for (int status = 0;;) {
    struct request request = read_request();
    int own = run(&request, status);
    answer(request.id, own);
    status = own == UNPARSED ? 2 : own;
    char *fields[] = {request.id, request.flags, request.input, request.code, request.refused};
    for (size_t at = 0; at < COUNT(fields); at++) xfree(fields[at]);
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
