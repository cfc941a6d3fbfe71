// Pauses the other threads, and starts them again in a copy of the process.

#include "helper.h"

#include <limits.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#define MAX_THREADS 4096
// glibc's signal for `setuid`.
#define PAUSE_SIGNAL 33
#define HAS_RESTORER 0x04000000
// How long a thread has to answer. On a busy machine it may wait long for a processor.
#define ANSWER_MS 2000

enum state {
  FREE,
  RUNNING,
  SIGNALLED,
  // In the handler, which it can't leave.
  PAUSED,
  // In the handler, which it leaves when its wait ends.
  RESTING,
  // It has not answered, and gets no other signal until it does.
  SILENT,
};

enum fate { NO_THREAD, REVIVED, STOPPED, MISSED };

// What became of a thread in a copy.
struct report {
  unsigned long pointer;
  int old_tid;
  int tid;
  int fate;
  char name[16];
};

struct thread {
  atomic_int state;
  int tid;
  bool is_listed;
  struct call blocked;
  // Its count in `progress` at the last pause, and in a standby whether the worker's thread has run since.
  unsigned wakings;
  bool has_run;
  // In a copy, glibc goes on using its old id.
  bool keeps_id;
  // The handler sets the rest.
  ucontext_t *context;
  struct wait wait;
  char *pointer;
  // The kernel clears it when the thread ends, which is what `pthread_join` waits for.
  int *exit_word;
  void *robust_list;
  size_t robust_list_bytes;
  struct report report;
};

// The kernel's own layout, since glibc's `sigaction` refuses this signal.
struct signal_action {
  void (*handler)(int, siginfo_t *, void *);
  unsigned long flags;
  void (*restorer)(void);
  unsigned long mask;
};

// glibc 2.35 and later register each thread for restartable sequences.
extern const ptrdiff_t __rseq_offset __attribute__((weak));
extern const unsigned __rseq_size __attribute__((weak));

static struct thread threads[MAX_THREADS];
static struct thread *threads_end = threads;
#define EACH(thread) for (struct thread *thread = threads; thread < threads_end; thread++)

// How often each thread, and any task that is at work, has woken. A standby shares this with the worker.
static struct {
  atomic_uint threads[MAX_THREADS];
  atomic_uint tasks;
} *progress;
static unsigned task_wakings;
static bool have_tasks_run;

// Both are futexes.
static atomic_int releases;
static atomic_int unanswered;
// Grows whenever a thread may have done anything.
static atomic_long activity;
static struct signal_action glibc_action;
static int own_pid;
static int own_tid;
static int listed;
static int (*raise_in_thread)(unsigned long pointer, void *exception);
static void *stop_exception;

static void set_signal_mask(const void *mask) { SYS(rt_sigprocmask, SIG_SETMASK, mask, NULL, 8); }

static bool change_state(struct thread *thread, int from, int to) {
  return atomic_compare_exchange_strong(&thread->state, &from, to);
}

static void wait_while_paused(struct thread *thread) {
  for (int seen = releases; thread->state == PAUSED; seen = releases) SYS(futex, &releases, FUTEX_WAIT_PRIVATE, seen);
}

// From here on the next pause must signal the thread, and may overwrite its record.
static void stop_resting(struct thread *thread) {
  while (!change_state(thread, RESTING, RUNNING)) wait_while_paused(thread);
  activity++;
  progress->threads[thread - threads]++;
}

static void on_signal(int number, siginfo_t *info, void *raw_context) {
  if (info->si_code != SI_QUEUE) {
    if (glibc_action.flags & SA_SIGINFO) glibc_action.handler(number, info, raw_context);
    return;
  }
  struct thread *thread = info->si_value.sival_ptr;
  ucontext_t *context = raw_context;
  const struct wait wait = interrupted_wait(context, &thread->blocked);
  thread->context = context;
  thread->wait = wait;
  thread->pointer = thread_pointer();
  SYS(prctl, PR_GET_TID_ADDRESS, &thread->exit_word);
  SYS(prctl, PR_GET_NAME, thread->report.name);
  SYS(get_robust_list, 0, &thread->robust_list, &thread->robust_list_bytes);
  if (!change_state(thread, SIGNALLED, PAUSED)) {
    change_state(thread, SILENT, RUNNING);
    return;
  }
  if (--unanswered == 0) SYS(futex, &unanswered, FUTEX_WAKE_PRIVATE, 1);
  wait_while_paused(thread);
  if (wait.kind == NO_WAIT) {
    stop_resting(thread);
    return;
  }
  set_signal_mask(&context->uc_sigmask);
  long result = finish_wait(&wait);
  set_signal_mask(&(long){-1});
  stop_resting(thread);
  set_result(context, &wait.call, result);
}

// Before each signal, since glibc installs its own handler as late as the first `pthread_create`.
static long install_handler(void) {
  struct signal_action own = {on_signal, SA_SIGINFO | SA_ONSTACK | SA_RESTART | HAS_RESTORER, signal_return, -1UL};
  struct signal_action old = {0};
  SYS(rt_sigaction, PAUSE_SIGNAL, NULL, &old, 8);
  if (old.handler == on_signal) return 0;
  glibc_action = old;
  return SYS(rt_sigaction, PAUSE_SIGNAL, &own, NULL, 8);
}

static struct thread *record_of(int tid) {
  struct thread *vacant = threads_end;
  EACH(thread) {
    if (thread->state == FREE) {
      vacant = thread;
    } else if (thread->tid == tid) {
      return thread;
    }
  }
  if (vacant == threads + MAX_THREADS) return NULL;
  if (vacant == threads_end) threads_end++;
  *vacant = (struct thread){.state = RUNNING, .tid = tid};
  return vacant;
}

static long pause_one(int tid, __attribute__((unused)) int reader) {
  if (tid == own_tid) return 0;
  struct thread *thread = record_of(tid);
  if (!thread) return -EAGAIN;
  thread->is_listed = true;
  listed++;
  if (change_state(thread, RESTING, PAUSED) || thread->state != RUNNING) return 0;
  if (install_handler() < 0) return -EPERM;
  siginfo_t info = {.si_signo = PAUSE_SIGNAL, .si_code = SI_QUEUE};
  info.si_value.sival_ptr = thread;
  thread->blocked = blocked_call(tid);
  thread->state = SIGNALLED;
  unanswered++;
  long sent = SYS(rt_tgsigqueueinfo, own_pid, tid, PAUSE_SIGNAL, &info);
  if (sent == 0) return 0;
  thread->state = RUNNING;
  unanswered--;
  return sent == -ESRCH ? 0 : sent;
}

static long milliseconds(void) {
  struct timespec now = {0};
  SYS(clock_gettime, CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000 + now.tv_nsec / NANOSECONDS_PER_MS;
}

// Stops waiting for the threads that have ended or will never answer, or if `is_late` for all.
static void give_up(bool is_late) {
  EACH(thread) {
    if (thread->state != SIGNALLED) continue;
    char path[64];
    char name[sizeof thread->report.name];
    fill(path, "/proc/self/task/%/comm", thread->tid, 0);
    read_text(path, name, sizeof name);
    bool has_ended = SYS(tgkill, own_pid, thread->tid, 0) == -ESRCH;
    // io_uring's workers run only the kernel's code.
    bool is_kernels = name[0] == 'i' && name[1] == 'o' && name[2] == 'u' && name[3] == '-';
    if ((has_ended || is_kernels || is_late) && change_state(thread, SIGNALLED, has_ended ? FREE : SILENT)) {
      __builtin_memcpy(thread->report.name, name, sizeof name);
      unanswered--;
    }
  }
}

static void await_answers(long deadline) {
  for (int count; (count = unanswered) > 0;) {
    struct timespec moment = {0, NANOSECONDS_PER_MS};
    if (SYS(futex, &unanswered, FUTEX_WAIT_PRIVATE, count, &moment) == -ETIMEDOUT) give_up(milliseconds() > deadline);
  }
}

// A listing can skip a thread while another ends. The folder's link count can't.
static bool is_listing_whole(void) {
  struct stat folder = {0};
  SYS(newfstatat, AT_FDCWD, "/proc/self/task", &folder, 0);
  return folder.st_nlink <= (unsigned)listed + 3;
}

static void record_progress(void) {
  EACH(thread) {
    thread->wakings = progress->threads[thread - threads];
    thread->has_run = false;
  }
}

void note_progress(void) {
  EACH(thread) thread->has_run |= thread->wakings != progress->threads[thread - threads];
  have_tasks_run |= task_wakings != progress->tasks;
}

// Threads start and end meanwhile, so it goes on until a listing has none that is new. `release_threads` must follow.
long pause_threads(void) {
  own_pid = (int)SYS(getpid);
  own_tid = (int)SYS(gettid);
  for (long deadline = milliseconds() + ANSWER_MS;;) {
    int in_handler = 0;
    EACH(thread) {
      thread->is_listed = false;
      in_handler += change_state(thread, RESTING, PAUSED) || thread->state == PAUSED || thread->state == SILENT;
    }
    listed = 0;
    long error = each_number("/proc/self/task", pause_one);
    await_answers(deadline);
    if (error < 0) return error;
    bool is_whole = is_listing_whole();
    EACH(thread) {
      if (thread->is_listed || thread->state == FREE || SYS(tgkill, own_pid, thread->tid, 0) != -ESRCH) continue;
      thread->state = FREE;
      is_whole = false;
    }
    if (is_whole && listed == in_handler) {
      record_progress();
      return 0;
    }
    if (milliseconds() > deadline + ANSWER_MS) return -ETIMEDOUT;
  }
}

bool are_all_waiting(void) {
  EACH(thread) {
    if (thread->state == PAUSED && thread->wait.kind == NO_WAIT) return false;
  }
  return true;
}

void release_threads(void) {
  EACH(thread) {
    // It will run, or may be running.
    if (thread->state == SILENT || (thread->state == PAUSED && thread->wait.kind == NO_WAIT)) activity++;
    change_state(thread, PAUSED, RESTING);
  }
  releases++;
  SYS(futex, &releases, FUTEX_WAKE_PRIVATE, INT_MAX);
}

// As `fork`, with none of its handlers.
long copy_process(long flags) {
  int *exit_word = NULL;
  void *robust_list = NULL;
  size_t robust_list_bytes = 0;
  SYS(prctl, PR_GET_TID_ADDRESS, &exit_word);
  SYS(get_robust_list, 0, &robust_list, &robust_list_bytes);
  long pid = clone_process(flags | SIGCHLD | CLONE_CHILD_SETTID, (int *)(thread_pointer() + TID_OFFSET));
  if (pid == 0) {
    SYS(set_tid_address, exit_word);
    SYS(set_robust_list, robust_list, robust_list_bytes);
  }
  return pid;
}

// With the length that glibc gave, since Linux wants the same one at the end.
static void call_rseq(char *pointer, long flags) {
  if (!&__rseq_size || !__rseq_size) return;
  SYS(rseq, pointer + __rseq_offset, __rseq_size < 32 ? 32 : __rseq_size, flags, RSEQ_SIGNATURE);
}

// From Linux 7.1 on, a thread whose rseq area has been zeroed gets SIGSEGV when it moves to another processor.
void unregister_rseq(void) {
  const long unregister = 1;
  call_rseq(thread_pointer(), unregister);
}

static void run_again(void *record) {
  struct thread *thread = record;
  ucontext_t *context = thread->context;
  SYS(set_robust_list, thread->robust_list, thread->robust_list_bytes);
  SYS(prctl, PR_SET_NAME, thread->report.name);
  call_rseq(thread->pointer, 0);
  if (thread->report.fate == STOPPED) confine_thread();
  stop_resting(thread);
  resume_context(context);
}

static void revive(struct thread *thread) {
  const long flags = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM | CLONE_SETTLS |
                     CLONE_CHILD_CLEARTID | (thread->keeps_id ? 0 : CLONE_PARENT_SETTID);
  int *tid = (int *)(thread->pointer + TID_OFFSET);
  // The handler's frames, below the context, are of no more use.
  char *stack = (char *)thread->context - 256;
  long started = clone_thread(flags, stack, tid, thread->exit_word, thread->pointer, run_again, thread);
  // It may hold locks, so the copy is of no use without it.
  if (started < 0) SYS(exit_group, -started);
  thread->tid = (int)started;
  thread->report.tid = (int)started;
}

static const struct python_thread *find_python(const struct thread *thread, const struct selection *selection) {
  for (int i = 0; i < selection->count; i++) {
    if (selection->threads[i].pointer == (unsigned long)thread->pointer) return &selection->threads[i];
  }
  return NULL;
}

// Whether it waits for work that only the copy, or after a rollback a client, can give it.
static bool is_idle(const struct wait *wait, const struct selection *selection) {
  if (wait->kind == NO_WAIT || waits_on_cut_descriptor(wait)) return false;
  return !wait->ends_by_itself || (selection->is_rollback && waits_for_input(wait));
}

// Whether it is a Python thread in the middle of work that can reach outside the process.
static bool is_at_work(const struct thread *thread, const struct selection *selection) {
  const struct python_thread *python = find_python(thread, selection);
  return python && (python->role == AT_WORK || (python->role == UNCLEAR && !is_idle(&thread->wait, selection)));
}

// Threads often share a queue of jobs, so one that has advanced puts the others' work in doubt too.
static bool would_repeat_work(const struct selection *selection) {
  EACH(thread) {
    if (thread->state == PAUSED && thread->has_run && is_at_work(thread, selection)) return true;
  }
  return !selection->is_rollback;
}

// For a thread that the selection does not list. It stops the thread if that turns out to be Python's.
static bool stop_if_busy(const struct thread *thread, const struct selection *selection) {
  const struct wait *wait = &thread->wait;
  if (selection->is_rollback || is_idle(wait, selection)) return false;
  bool is_python = raise_in_thread(thread->report.pointer, stop_exception) > 0;
  // A library can't do without its pools and timers. Its event loop just hears no more of what was cut.
  return is_python || (waits_on_cut_descriptor(wait) && wait->kind != ON_EPOLL);
}

// A thread that is running, or waits for a lock, may be inside `malloc` or in line for the GIL. So it must
// come back even if it is to be stopped, which `stop_exception` does at its next Python instruction.
static bool may_hold_locks(const struct thread *thread) { return thread->wait.kind <= ON_LOCK; }

void revive_threads(const struct selection *selection) {
  activity++;
  const bool stops_work = would_repeat_work(selection);
  EACH(thread) {
    struct report *report = &thread->report;
    report->pointer = (unsigned long)thread->pointer;
    report->old_tid = thread->tid;
    report->fate = thread->state == PAUSED ? REVIVED : thread->state == SILENT ? MISSED : NO_THREAD;
    if (report->fate != REVIVED) {
      thread->state = FREE;
      continue;
    }
    const bool works = is_at_work(thread, selection);
    // It may hold a recursive mutex, as inside SQLite, and that knows its owner by the id.
    thread->keeps_id = works || (thread->wait.kind == NO_WAIT && !find_python(thread, selection));
    if (works && stops_work) report->fate = STOPPED;
    if (may_hold_locks(thread)) revive(thread);
  }
  // `raise_in_thread` takes a lock, which one of those may hold.
  EACH(thread) {
    if (may_hold_locks(thread)) change_state(thread, PAUSED, RESTING);
  }
  releases++;
  SYS(futex, &releases, FUTEX_WAKE_PRIVATE, INT_MAX);
  EACH(thread) {
    if (thread->report.fate == STOPPED) {
      raise_in_thread(thread->report.pointer, stop_exception);
    } else if (thread->report.fate != REVIVED) {
      continue;
    } else if (!find_python(thread, selection) && stop_if_busy(thread, selection)) {
      thread->report.fate = STOPPED;
    }
    if (may_hold_locks(thread)) continue;
    if (thread->report.fate == STOPPED) {
      thread->state = FREE;
    } else {
      revive(thread);
    }
  }
  release_threads();
}

// Takes `PyThreadState_SetAsyncExc` and its exception, and checks that the system is one that this code knows.
EXPORT long evalcell_prepare(int (*raise)(unsigned long, void *), void *exception) {
  raise_in_thread = raise;
  stop_exception = exception;
  if (*(int *)(thread_pointer() + TID_OFFSET) != SYS(gettid)) return -ENOTSUP;
  long shared = SYS(mmap, 0, sizeof *progress, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared < 0) return shared;
  progress = (void *)shared;
  int *exit_word = NULL;
  return SYS(prctl, PR_GET_TID_ADDRESS, &exit_word);
}

// While it stays the same, no other thread has run.
EXPORT long evalcell_activity(void) { return activity; }

// Python calls this before it looks at the tasks, since one may wake between that and the pause.
EXPORT void evalcell_watch_tasks(void) {
  task_wakings = progress->tasks;
  have_tasks_run = false;
}

// Python calls this when an asyncio task that is at work wakes.
EXPORT void evalcell_note_task(void) { progress->tasks++; }

// In a standby that has taken over: whether the worker called `evalcell_note_task` after the checkpoint.
EXPORT int evalcell_have_tasks_run(void) { return have_tasks_run; }

// In a copy, what became of each thread. It is null past the last.
EXPORT const struct report *evalcell_thread(int index) {
  return index < threads_end - threads ? &threads[index].report : NULL;
}
