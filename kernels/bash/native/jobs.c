// Works on the shell's table of jobs, which knows nothing of their groups. SIGCHLD changes it, and so is blocked here.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "driver.h"

static bool is_lost(const struct process *process) {
  return process->running && !is_child(process->pid);
}

bool is_wait_reaping(void) {
  // At any other time, the table may be growing.
  if (this_shell_builtin != wait_builtin || !wait_intr_flag || running_trap) return false;
  for (int index = 0; index < js.slots; index++) {
    if (!jobs[index]) continue;
    const struct process *process = jobs[index]->processes;
    do {
      if (is_lost(process)) return true;
    } while ((process = process->next) != jobs[index]->processes);
  }
  return false;
}

// Returns whether any is left.
static bool drop_lost_processes(struct job *job) {
  bool is_alive = false;
  struct process *process = job->processes;
  do {
    if (is_lost(process)) {
      process->running = 0;
      // Its own is gone. `wait` gives this one for a process that it does not know.
      process->status = 127 << 8;
      coproc_pidchk(process->pid, process->status);
    }
    if (process->running) is_alive = true;
  } while ((process = process->next) != job->processes);
  return is_alive;
}

void forget_lost_jobs(void) {
  sigset_t mask = block_signals();
  for (int index = 0; index < js.slots; index++) {
    if (jobs[index] && jobs[index]->state == JOB_RUNNING && !drop_lost_processes(jobs[index])) delete_job(index, 0);
  }
  restore_signals(mask);
}

// The group of all its living processes. Failing that it is the shell's, for which `kill` signals each of them.
static pid_t group_of(const struct job *job) {
  pid_t group = 0;
  const struct process *process = job->processes;
  do {
    if (!process->running) continue;
    pid_t own = getpgid(process->pid);
    if (own <= 1 || (group && own != group)) return shell_pgrp;
    group = own;
  } while ((process = process->next) != job->processes);
  return group ? group : shell_pgrp;
}

// Only for the length of a `kill`, since a process may change its group, and the id of an empty one may be used again.
static void show_groups(bool is_shown) {
  for (int index = 0; index < js.slots; index++) {
    struct job *job = jobs[index];
    if (job && !(job->flags & HAS_JOB_CONTROL)) job->group = is_shown ? group_of(job) : shell_pgrp;
  }
}

// The signal that these words send to the shell's own group, as `kill 0` and `kill -- -$$` do. Otherwise it is not positive.
static int signal_for_own_group(const WordList *words) {
  const char *name = "TERM", *first = words ? words->word->text : "";
  if (*first == '-' && strcmp(first, "--") != 0) {
    bool is_apart = words->next && (strcmp(first, "-s") == 0 || strcmp(first, "-n") == 0);
    if (is_apart) words = words->next;
    name = is_apart ? words->word->text : first + 1;
    words = words->next;
  }
  for (; words; words = words->next) {
    const char *target = words->word->text;
    if (strcmp(target, "0") == 0 || atol(target) == -shell_pgrp) return decode_signal(name, IN_ANY_CASE);
  }
  return 0;
}

int kill_with_groups(WordList *words) {
  // `kill -l` looks at this.
  this_shell_builtin = kill_builtin;
  if (!is_kernel()) return kill_builtin(words);
  sigset_t mask = block_signals();
  int signal = signal_for_own_group(words);
  if (signal > 0) signal_script(signal);
  show_groups(true);
  int status = kill_builtin(words);
  show_groups(false);
  restore_signals(mask);
  return status;
}
