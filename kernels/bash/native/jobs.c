// Job control gives each job a process group of its own. A script has none, so this turns it off where it would show.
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

// The leader of a process group can't begin a session, so `setsid` would fork, and its status and id would be lost.
// A false match only leaves the cell's next jobs in the shell's group, as a script's are.
void allow_setsid(void) {
  const char *const texts[] = {the_printed_command, the_printed_command_except_trap};
  for (size_t at = 0; at < COUNT(texts); at++) {
    if (texts[at] && strstr(texts[at], "setsid")) job_control = 0;
  }
}

void resume_job_control(void) {
  set_job_control(minus_o_option_value("monitor"));
}
