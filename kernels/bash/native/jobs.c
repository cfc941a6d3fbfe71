// Job control gives each job a process group of its own. A script has none, so this turns it off where it would show.
#include <regex.h>
#include <string.h>

#include "driver.h"

// Bash ignores `lastpipe` while it has job control.
int allow_lastpipe(WordList *words) {
  static bool gave_up_jobs;
  int status = shopt_builtin(words);
  if (lastpipe_opt ? minus_o_option_value("monitor") : gave_up_jobs) {
    gave_up_jobs = lastpipe_opt;
    CALL(set_builtin, lastpipe_opt ? "+m" : "-m");
  }
  return status;
}

// The shell forks for a job before it expands its words, so there only the text can tell.
static bool runs_setsid(const char *text) {
  static const char PATTERN[] =
      "(^|[(;&|{] *)([A-Za-z_0-9]+=[^ ]* |(env|exec|ionice|nice|nohup|stdbuf) ([^;&|]* )?)*([^ ]*/)?setsid ";
  regex_t pattern;
  if (!text || !strstr(text, "setsid ") || regcomp(&pattern, PATTERN, REG_EXTENDED | REG_NOSUB | REG_NEWLINE) != 0) {
    return false;
  }
  bool is_found = regexec(&pattern, text, 0, NULL, 0) == 0;
  regfree(&pattern);
  return is_found;
}

// For any other command, it has put the program's path in `_`.
static bool has_found_setsid(void) {
  for (char **entry = export_env; entry && *entry; entry++) {
    const char *name = strncmp(*entry, "_=", 2) == 0 ? strrchr(*entry, '/') : NULL;
    if (name) return strcmp(name, "/setsid") == 0;
  }
  return false;
}

// The leader of a process group can't begin a session, so `setsid` would fork, and its status and id would be lost.
void allow_setsid(void) {
  bool is_named = runs_setsid(the_printed_command) || runs_setsid(the_printed_command_except_trap);
  if (is_named || has_found_setsid()) job_control = 0;
}

void resume_job_control(void) {
  if (job_control || !minus_o_option_value("monitor")) return;
  // The next job must not be taken for that command.
  put_command_name_into_env("bash");
  if (the_printed_command_except_trap) *the_printed_command_except_trap = 0;
  set_job_control(1);
}
