// The two kinds of copy. Each is a child of the keeper, since one of the worker would make a cell's `wait` hang.

#include "helper.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#define MAX_FRAME_BYTES 256
// How many milliseconds a fork gives threads to finish the calls that they are in.
#define SETTLE_MS 20

// What a fork needs before it has its orders.
struct fork_request {
  struct plan plan;
  struct selection selection;
  // Where the orders will come from.
  int orders;
  // The private copy of the pipe that frames go to.
  int wire;
  // A Landlock rule set to enter, or -1.
  int rules;
  int has_python_threads;
};

// The folder with the named pipes, a NUL, the keeper's frame, a NUL, and then what Python reads.
EXPORT char evalcell_orders[32 << 10];

static unsigned long block_signals(void) {
  unsigned long old = 0;
  SYS(rt_sigprocmask, SIG_SETMASK, &(long){-1}, &old, 8);
  return old;
}

static void unblock_signals(unsigned long old) { SYS(rt_sigprocmask, SIG_SETMASK, &old, NULL, 8); }

// Writes a frame to the host, with the numbers in place of each `%`.
static void tell(int wire, const char *format, long first, long second) {
  char frame[MAX_FRAME_BYTES];
  long length = fill(frame, format, first, second);
  // A child process can make the pipe non-blocking.
  while (SYS(write, wire, frame, length) == -EAGAIN) SYS(ppoll, (&(struct pollfd){wire, POLLOUT, 0}), 1, NULL, NULL, 8);
}

// The standby shares the descriptors, and so holds open nothing that the worker closes.
static long make_standby(void) {
  // It is born outside the worker's group, so that no signal which a cell sends to that can reach it.
  long group = SYS(getpgid, 0);
  SYS(setpgid, 0, SYS(getsid, 0));
  long pid = copy_process(CLONE_PARENT | CLONE_FILES);
  SYS(setpgid, 0, pid == 0 ? 0 : group);
  return pid;
}

// The standby can't wait on a descriptor, since a cell could close it.
static long await_takeover(void) {
  const unsigned long wanted = 1UL << (SIGUSR1 - 1) | 1UL << (SIGUSR2 - 1) | 1UL << (SIGWINCH - 1);
  long signal;
  while ((signal = SYS(rt_sigtimedwait, &wanted, NULL, NULL, 8)) < 0) continue;
  return signal;
}

// Makes a standby and announces it. Gives its id in the worker, and 0 in the standby once it has taken over:
// at SIGUSR1 with the threads that `selection` allows, and at SIGUSR2 with no busy Python thread at all.
// SIGWINCH is as SIGUSR1, for an undo.
EXPORT long evalcell_checkpoint(int wire, const char *announcement, struct region *regions, int region_count,
                                const struct selection *selection) {
  unsigned long mask = block_signals();
  long takeover = 0;
  long pid = pause_threads();
  if (pid == 0) pid = record_descriptors();
  if (pid == 0) record_files();
  if (pid == 0) save_regions(regions, region_count);
  // One that takes over leaves a standby of its own first, in case a thread is what kills the kernel.
  while (pid == 0 && (pid = make_standby()) == 0) {
    takeover = await_takeover();
    note_progress();
    restore_descriptors(takeover == SIGWINCH);
    restore_regions(regions, region_count);
  }
  if (pid > 0) tell(wire, announcement, pid, 0);
  if (takeover) {
    revive_threads(takeover == SIGUSR2 ? &(struct selection){0} : selection);
  } else {
    release_threads();
  }
  unblock_signals(mask);
  return takeover ? 0 : pid;
}

// A Python thread that is to be stopped must not be caught just before a write, which the fork would repeat.
static long pause_settled_threads(const struct fork_request *request) {
  long error = pause_threads();
  for (int waited = 0; !error && request->has_python_threads && !are_all_waiting() && waited < SETTLE_MS; waited++) {
    release_threads();
    SYS(nanosleep, (&(struct timespec){0, NANOSECONDS_PER_MS}), NULL);
    error = pause_threads();
  }
  return error;
}

// Reads the orders to their end, and takes up their pipes. Gives their length, and exits if there are none.
static long move_in(const struct plan *plan, int source) {
  const long room = sizeof evalcell_orders - 1;
  long length = 0;
  for (long more; (more = SYS(read, source, evalcell_orders + length, room - length)) > 0;) length += more;
  SYS(close, source);
  if (length == 0 || !open_streams(plan, evalcell_orders)) SYS(exit_group, 0);
  return length;
}

// The linker puts these at the two ends of this library.
extern char __ehdr_start[] __attribute__((visibility("hidden")));
extern char _end[] __attribute__((visibility("hidden")));

// Gives up all pages but this library's and the stack's. The keeper would otherwise hold the parent's old
// memory for as long as the fork lives, and a `close` would wait while it was freed.
static void drop_memory(void) {
  const unsigned long page = 4096;
  const unsigned long stack = ((unsigned long)__builtin_frame_address(0) & -page) - page;
  const unsigned long start = (unsigned long)__ehdr_start;
  const unsigned long end = ((unsigned long)_end + page - 1) & -page;
  if (stack < end) return;
  unregister_rseq();
  SYS(madvise, 0, start, MADV_DONTNEED);
  SYS(madvise, end, stack - end, MADV_DONTNEED);
}

// What `_evalcell/process/keeper.py` does. This keeper has no threads, and so can't run Python.
__attribute__((noreturn)) static void keep(const struct fork_request *request, int relay) {
  close_users_descriptors(&request->plan);
  // The keeper goes first, since the host removes the named pipes at the worker's greeting.
  SYS(write, relay, evalcell_orders, move_in(&request->plan, request->orders));
  SYS(close, relay);
  const char *frame = evalcell_orders;
  while (*frame++) continue;
  const int wire = request->wire;
  drop_memory();
  int status = 0;
  for (long pid; (pid = SYS(wait4, -1, &status, 0, NULL)) > 0;) tell(wire, frame, pid, status);
  SYS(exit_group, 0);
  __builtin_unreachable();
}

// Runs in the fork's keeper, and returns in its worker once that has had its orders.
static void start_fork(const struct fork_request *request, int started) {
  const long landlock_restrict_self = 446;  // Old headers lack it. It has this number on every processor.
  int relay[2] = {0};
  long error = SYS(setsid) < 0 ? -EPERM : record_descriptors();
  if (!error) {
    forget_descriptor(started);
    forget_descriptor(request->orders);
    if (request->rules >= 0) forget_descriptor(request->rules);
    separate_descriptors(&request->plan);
    error = SYS(pipe2, relay, O_CLOEXEC);
  }
  if (!error && request->rules >= 0) error = system_call(landlock_restrict_self, request->rules, 0, 0, 0, 0, 0);
  SYS(write, started, &error, sizeof error);
  if (error) SYS(exit_group, 0);
  SYS(close, started);
  SYS(close, request->rules);
  SYS(prctl, PR_SET_CHILD_SUBREAPER, 1);
  // If a cell has made the process ignore SIGCHLD, no exit would be reported.
  long child_action[4] = {0};
  SYS(rt_sigaction, SIGCHLD, (long[4]){0}, child_action, 8);
  long worker = copy_process(0);
  if (worker < 0) SYS(exit_group, 0);
  if (worker > 0) {
    SYS(close, relay[0]);
    keep(request, relay[1]);
  }
  SYS(rt_sigaction, SIGCHLD, child_action, NULL, 8);
  SYS(setpgid, 0, 0);
  SYS(close, relay[1]);
  SYS(close, request->orders);
  move_in(&request->plan, relay[0]);
  revive_threads(&request->selection);
}

// Makes a keeper and a worker in a Unix session of their own. Gives the keeper's id here, and 0 in the worker.
EXPORT long evalcell_fork(const struct fork_request *request) {
  unsigned long mask = block_signals();
  int started[2] = {-1, -1};
  long pid = pause_settled_threads(request);
  if (pid == 0) pid = SYS(pipe2, started, O_CLOEXEC);
  if (pid == 0) pid = copy_process(CLONE_PARENT);
  if (pid == 0) {
    SYS(close, started[0]);
    start_fork(request, started[1]);
  } else {
    // The threads stay paused until the fork has read the positions of the files.
    long error = -ECHILD;
    SYS(close, started[1]);
    if (pid > 0) SYS(read, started[0], &error, sizeof error);
    if (pid > 0 && error) pid = error;
    SYS(close, started[0]);
    release_threads();
  }
  unblock_signals(mask);
  return pid;
}
