// Parses a cell before any of it runs.
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "driver.h"

void read_from(char *code) {
  reset_parser();
  with_input_from_string(code, dollar_vars[0]);
  EOF_Reached = 0;
  line_number = 0;
}

static bool parses(char *code, int errors) {
  volatile bool is_valid = false;
  set_streams(-1, -1, errors);
  read_from(code);
  exit_immediately_on_error = 0;
  if (!sigsetjmp(top_level, 0)) {
    int failure = 0;
    while (!EOF_Reached && !failure) {
      failure = yyparse();
      dispose_command(global_command);
      global_command = NULL;
    }
    is_valid = !failure;
  }
  exit_immediately_on_error = errexit_flag;
  if (!is_valid) unwind();
  return is_valid;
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

bool is_whole(char *code, const char *complaints) {
  if (parses_whole(code, -1)) return true;
  // The cell may turn this option on before its patterns are read.
  bool tries_extglob = strstr(code, "extglob") && CALL(shopt_builtin, "-q", "extglob") != 0;
  if (tries_extglob) CALL(shopt_builtin, "-s", "extglob");
  int opened = open(complaints, O_WRONLY | O_CREAT | O_TRUNC | O_NONBLOCK, 0600);
  bool is_valid = parses_whole(code, opened);
  close(opened);
  set_streams(-1, -1, -1);
  if (tries_extglob) CALL(shopt_builtin, "-u", "extglob");
  return is_valid;
}
