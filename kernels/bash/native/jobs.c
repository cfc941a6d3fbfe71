// Works on the shell's table of jobs, which knows nothing of their groups or of cells.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "driver.h"

// A flag of our own, for a job that an earlier script has left.
enum { IS_EARLIER = 1 << 30 };

// SIGCHLD changes the table, so each function that others call here blocks signals.
void leave_jobs_behind(void) {
  sigset_t mask = block_signals();
  for (int index = 0; index < js.slots; index++) {
    if (jobs[index]) jobs[index]->flags |= IS_EARLIER;
  }
  restore_signals(mask);
}

// Returns whether any is left.
static bool drop_lost_processes(struct job *job) {
  bool is_alive = false;
  struct process *process = job->processes;
  do {
    if (process->running && !is_child(process->pid)) {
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

// As `kill 0` and `kill -- -$$` do.
static bool names_own_group(const WordList *words, const char *last) {
  bool lists_signals = strcmp(words->word->text, "-l") == 0;
  return !lists_signals && (strcmp(last, "0") == 0 || (*last == '-' && atol(last) == -shell_pgrp));
}

// A script's jobs are in its own group, unless they have made another, which then has a leader.
static void kill_jobs_of_script(WordList *words, char **operand) {
  char *given = *operand, name[16];
  *operand = name;
  for (int index = 0; index < js.slots; index++) {
    const struct job *job = jobs[index];
    if (!job || job->flags & (IS_EARLIER | HAS_JOB_CONTROL) || job->group == shell_pgrp || is_child(job->group)) continue;
    snprintf(name, sizeof name, "%%%d", index + 1);
    kill_builtin(words);
  }
  *operand = given;
}

int kill_with_groups(WordList *words) {
  if (!is_kernel() || !words) return kill_builtin(words);
  WordList *last = words;
  while (last->next) last = last->next;
  sigset_t mask = block_signals();
  show_groups(true);
  if (names_own_group(words, last->word->text)) kill_jobs_of_script(words, &last->word->text);
  int status = kill_builtin(words);
  show_groups(false);
  restore_signals(mask);
  return status;
}
