// Puts each job and command in a process group of its own, so that one which signals its group spares the others.
//
// `set -m` would too, but it also changes `wait`, `lastpipe`, a job's input and what SIGINT does. And it has every command
// lead its group, where `setsid` forks and loses the status. Here none leads, and jobs.c shows the groups to `kill`.
#include <errno.h>
#include <sys/wait.h>
#include <unistd.h>

#include "driver.h"

// A new child waits until this pipe is closed, since its group can't be changed after an `exec`.
static int gate[2];
static volatile sig_atomic_t is_child_held;
static pid_t earlier_child;
// The latest commands that were not jobs.
static pid_t commands[16];
static size_t command_count;
// Those that the running script has made.
static pid_t groups[4096];
static size_t group_count;

// Only when its `fork` has returned does the shell show whether a child is a job. It then restores its signal mask,
// so a SIGURG that is raised here arrives at that moment. The child hears no signal until it has dropped our traps.
void hold_child(void) {
  if (!is_kernel()) return;
  sigset_t before = block_signals();
  if (job_control || sigismember(&before, SIGURG) || pipe(gate) != 0) return;
  is_child_held = 1;
  earlier_child = last_made_pid;
  handle_sigurg();
  raise(SIGURG);
}

void await_group(void) {
  if (!is_child_held) return;
  is_child_held = 0;
  char nothing;
  close(gate[1]);
  while (read(gate[0], &nothing, 1) < 0 && errno == EINTR) continue;
  close(gate[0]);
}

static void remember(pid_t group) {
  if (group_count == COUNT(groups)) {
    group_count = 0;
    for (size_t at = 0; at < COUNT(groups); at++) {
      if (kill(-groups[at], 0) == 0) groups[group_count++] = groups[at];
    }
  }
  if (group_count < COUNT(groups)) groups[group_count++] = group;
}

// A group outlives its leader, so this one only has to be there until the child has joined.
static pid_t join_new_group(pid_t child) {
  pid_t leader = vfork();
  if (leader == 0) _exit(setpgid(0, 0));
  if (leader < 0) return shell_pgrp;
  setpgid(child, leader);
  waitpid(leader, NULL, 0);
  remember(leader);
  return leader;
}

static void place(pid_t child) {
  static pid_t pipeline_group;
  bool is_substitution = !the_pipeline->command, is_first = the_pipeline->next == the_pipeline;
  if (is_substitution) {
    join_new_group(child);
    return;
  }
  if (child != last_asynchronous_pid) commands[command_count++ % COUNT(commands)] = child;
  if (is_first || setpgid(child, pipeline_group) != 0) pipeline_group = join_new_group(child);
}

bool release_child(void) {
  if (!is_child_held) return false;
  is_child_held = 0;
  // The `fork` may have failed.
  if (last_made_pid != earlier_child) place(last_made_pid);
  close(gate[0]);
  close(gate[1]);
  return true;
}

bool is_child(pid_t process) {
  siginfo_t unused;
  return process > 1 && waitid(P_PID, (id_t)process, &unused, WEXITED | WNOHANG | WNOWAIT) == 0;
}

void signal_detached_commands(int signal) {
  for (size_t at = 0; at < COUNT(commands); at++) {
    pid_t command = commands[at];
    if (is_child(command) && getsid(command) == command) kill(-command, signal);
  }
}

// The id of one that has emptied may be a stranger's by now. A process can only join a group of its own Unix session.
static bool is_in_session(pid_t group) {
  if (group <= 1 || kill(-group, 0) != 0) return false;
  int status = 1;
  pid_t probe = vfork();
  if (probe == 0) _exit(setpgid(0, group));
  return probe > 0 && waitpid(probe, &status, 0) == probe && status == 0;
}

void signal_script(int signal) {
  for (size_t at = 0; at < group_count; at++) {
    if (is_in_session(groups[at])) kill(-groups[at], signal);
  }
}

void leave_groups_behind(void) {
  group_count = 0;
}
