// The system calls in which a thread waits, and how to go on with one that a signal has interrupted.

#include "helper.h"

#include <linux/futex.h>
#include <poll.h>
#include <sys/socket.h>

// The call that a thread is blocked in. An interrupted call's number is not in the signal's context.
struct call blocked_call(int tid) {
  char path[64];
  char line[256];
  fill(path, "/proc/self/task/%/syscall", tid, 0);
  read_text(path, line, sizeof line);
  struct call call = {0};
  // Otherwise it says "running", or -1.
  if (line[0] < '0' || line[0] > '9') return call;
  const char *text = line;
  call.number = take_number(&text);
  for (int i = 0; i < 6; i++) call.args[i] = take_number(&text);
  call.stack = take_number(&text);
  call.next = take_number(&text);
  return call;
}

static struct wait wait_of(struct call call) {
  const long *args = call.args;
  switch (call.number) {
    case SYS_futex: {
      long command = args[1] & FUTEX_CMD_MASK;
      if (command != FUTEX_WAIT && command != FUTEX_WAIT_BITSET) break;
      return (struct wait){ON_LOCK, args[3] != 0, args[3] != 0, call, 0};
    }
    case SYS_nanosleep:
      return (struct wait){ON_OTHER, true, true, call, 0};
    case SYS_clock_nanosleep:
      return (struct wait){ON_OTHER, true, !(args[1] & TIMER_ABSTIME), call, 0};
#ifdef SYS_poll  // Newer processors lack these four.
    case SYS_poll:
      return (struct wait){ON_POLL, (int)args[2] >= 0, true, call, 0};
    case SYS_pause:
      return (struct wait){ON_OTHER, false, false, call, 0};
    case SYS_select:
#endif
    case SYS_pselect6:
      // The kernel has written the time that is left into the argument, as for `ppoll`.
      return (struct wait){ON_SELECT, args[4] != 0, false, call, 0};
    case SYS_ppoll:
      return (struct wait){ON_POLL, args[2] != 0, false, call, 0};
#ifdef SYS_epoll_wait
    case SYS_epoll_wait:
#endif
    case SYS_epoll_pwait:
      // Nothing knows the time that is left. Its callers expect EINTR, which even SIGSTOP causes.
      if ((int)args[3] >= 0) break;
      return (struct wait){ON_EPOLL, false, false, call, 0};
    case SYS_read:
    case SYS_recvfrom:
    case SYS_recvmsg:
    case SYS_accept:
    case SYS_accept4:
      return (struct wait){ON_DESCRIPTOR, false, false, call, 0};
    case SYS_wait4:
    case SYS_waitid:
      return (struct wait){ON_OTHER, true, false, call, 0};
  }
  return (struct wait){.kind = NO_WAIT};
}

static bool is_same_place(const struct call *a, const struct call *b) {
  return a->next == b->next && a->stack == b->stack && a->args[0] == b->args[0] && a->args[1] == b->args[1];
}

// Such a call returns early at a signal if it has moved some bytes, which not every caller expects.
static bool moves_all_or_blocks(const struct call *call) {
  return call->number == SYS_write || call->number == SYS_sendto ||
         (call->number == SYS_recvfrom && (call->args[3] & (MSG_WAITALL | MSG_PEEK)) == MSG_WAITALL);
}

// The wait that the signal interrupted, if any. `blocked` is from just before the signal.
struct wait interrupted_wait(ucontext_t *context, const struct call *blocked) {
  struct call call = context_call(context);
  if (is_wound_back(context)) {
    call.next += CALL_BYTES;
    struct wait wait = wait_of(call);
    // It may have been about to begin, and then the kernel has kept nothing.
    wait.is_kept_by_kernel = false;
    return wait;
  }
  if (!is_same_place(&call, blocked)) return (struct wait){.kind = NO_WAIT};
  long result = call.number;
  call.number = blocked->number;
  if (moves_all_or_blocks(&call) && result > 0 && result < call.args[2]) {
    return (struct wait){ON_DESCRIPTOR, true, false, call, result};
  }
  if (result != -EINTR) return (struct wait){.kind = NO_WAIT};
  struct wait wait = wait_of(call);
  // A copy of this thread can simply wait again, unless that would start a time limit afresh.
  if (wait.kind != NO_WAIT && !wait.ends_by_itself) wind_back(context, &call);
  return wait;
}

// Blocks as the thread would have, and gives the call's result.
long finish_wait(const struct wait *wait) {
  const long *args = wait->call.args;
  if (wait->is_kept_by_kernel) return SYS(restart_syscall);
  long done = wait->done;
  long result = system_call(wait->call.number, args[0], args[1] + done, args[2] - done, args[3], args[4], args[5]);
  return done && result < 0 ? done : done + result;
}

// In a copy: whether the wait is for a socket or pipe that only the original has.
bool waits_on_cut_descriptor(const struct wait *wait) {
  const long *args = wait->call.args;
  if (wait->kind == ON_EPOLL || wait->kind == ON_DESCRIPTOR) return is_cut((int)args[0]);
  for (unsigned i = 0; wait->kind == ON_POLL && i < (unsigned)args[1]; i++) {
    if (is_cut(((const struct pollfd *)args[0])[i].fd)) return true;
  }
  for (int fd = 0; wait->kind == ON_SELECT && fd < (int)args[0]; fd++) {
    for (int set = 1; set <= 3; set++) {
      if (is_cut(fd) && args[set] && ((const unsigned long *)args[set])[fd / 64] >> (fd % 64) & 1) return true;
    }
  }
  return false;
}

// Whether the wait is for a descriptor, as a server's is. Python before 3.11 sleeps in a `select` that has none.
bool waits_for_input(const struct wait *wait) {
  const long *args = wait->call.args;
  return (wait->kind == ON_POLL && (unsigned)args[1] > 0) || (wait->kind == ON_SELECT && (int)args[0] > 0);
}
