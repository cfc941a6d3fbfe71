// What the helper's files share. `README.md` explains the whole. A negative result is an error number.
#pragma once

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <time.h>

#include "x86_64.h"

// `_evalcell/process/native.py` calls these, with the GIL held, and has the same structures.
#define EXPORT __attribute__((visibility("default")))

// SYS(read, fd, buffer, length), with up to six arguments.
#define SYS(...) SYS_PADDED(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)
#define SYS_PADDED(name, a, b, c, d, e, f, ...) \
  system_call(SYS_##name, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))

#define NANOSECONDS_PER_MS 1000000

// text.c

// Copies `format` with a number in place of each `%`, and gives the length.
long fill(char *out, const char *format, long first, long second);
// Reads a decimal or `0x` number, and moves past it and the character after it.
long take_number(const char **text);
// Reads a small file as a string, which is empty on any failure.
void read_text(const char *path, char *out, long size);
// Calls `visit` with each number in a folder of /proc, and the descriptor that reads it. It stops at an error.
long each_number(const char *folder, long (*visit)(int number, int reader));

// waits.c

enum wait_kind { NO_WAIT, ON_LOCK, ON_EPOLL, ON_DESCRIPTOR, ON_POLL, ON_SELECT, ON_OTHER };

struct wait {
  enum wait_kind kind;
  // It ends at a time, or with a child process, though nothing in this process acts.
  bool ends_by_itself;
  // Only the kernel knows how much of its time is left.
  bool is_kept_by_kernel;
  struct call call;
  // The bytes that a write or a whole read had moved when it was interrupted.
  long done;
};

struct call blocked_call(int tid);
struct wait interrupted_wait(ucontext_t *context, const struct call *blocked);
long finish_wait(const struct wait *wait);
bool waits_on_cut_descriptor(const struct wait *wait);
bool waits_for_input(const struct wait *wait);

// threads.c

// What Python's frames tell of a thread. `_evalcell/process/work.py` decides it.
enum role {
  // It waits for work, or can reach nothing outside the process.
  MAY_GO_ON,
  // It is idle if the system call that it is in waits for work.
  UNCLEAR,
  AT_WORK,
};

struct python_thread {
  unsigned long pointer;
  int role;
};

// Which threads a copy stops, since they would act a second time outside the process.
struct selection {
  const struct python_thread *threads;
  int count;
  // The original is dead, so the copy takes over its sockets and any work that has not advanced.
  int is_rollback;
};

long pause_threads(void);
bool are_all_waiting(void);
void release_threads(void);
long copy_process(long flags);
// In a standby: notes which of the worker's threads and tasks have run since the checkpoint.
void note_progress(void);
void revive_threads(const struct selection *selection);
void unregister_rseq(void);

// confine.c

void confine_thread(void);

// memory.c

// Shared memory, and private room for its content.
struct region {
  long *start;
  long size;
  long *saved;
};

void save_regions(struct region *regions, int count);
void restore_regions(const struct region *regions, int count);

// descriptors.c

enum action { KEEP, REOPEN, REPLACE, CLOSE, STREAM };

// What a fork does with one descriptor. `value` has the flags, the replacement, or the stream's number.
struct change {
  int fd;
  int action;
  int value;
};

// An entry for one of a fork's new epoll objects.
struct watch {
  int epoll;
  int fd;
  const void *event;
};

// Shared memory that a fork maps from a file of its own, or with an `fd` of -1 makes read-only.
struct remap {
  long start;
  long size;
  long fd;
  long offset;
};

struct plan {
  const struct change *changes;
  const struct watch *watches;
  const struct remap *remaps;
  long change_count;
  long watch_count;
  long remap_count;
};

long record_descriptors(void);
// Adds what a rollback needs to know of the regular files.
void record_files(void);
void forget_descriptor(int fd);
// In a copy: whether it was cut, or is an epoll object that watched one which was.
bool is_cut(long fd);
void restore_descriptors(bool is_undo);
void separate_descriptors(const struct plan *plan);
void close_users_descriptors(const struct plan *plan);
bool open_streams(const struct plan *plan, const char *folder);
