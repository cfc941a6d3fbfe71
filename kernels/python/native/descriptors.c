// Records the descriptors, and in a copy repairs or replaces them before any thread can use one.

#include "helper.h"

#include <limits.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_DESCRIPTORS 65536
#define TAIL_BYTES 64
#define MAX_INFO_BYTES 4096
#define OPEN_FLAGS (O_ACCMODE | O_APPEND | O_NONBLOCK | O_SYNC | O_DIRECT | O_PATH)

enum fate { ABSENT, INTACT, CHANGED, CUT };

// What became of a descriptor in a copy.
struct report {
  // Null if it has none.
  const char *path;
  int flags;
  int fate;
  // The rest is for a regular file at a checkpoint. `info` is its text in /proc, and is null for any other.
  const char *info;
  long size;
  // The last bytes of a file that is only read. If they stay the same, it has most likely only grown.
  char tail[TAIL_BYTES];
  // After a rollback, the real descriptor of a file that has changed and could be written, or else -1.
  int set_aside;
};

struct descriptor {
  struct report report;
  bool closes_at_exec;
  bool is_planned;
  bool lacks_watches;
  // The file has a POSIX lock, perhaps this process's.
  bool is_locked;
  // It is an eventfd that has been written to.
  bool is_signalled;
  long mark;
  long offset;
  struct stat file;
};

// By number. Pages that are never touched cost nothing.
static struct descriptor table[MAX_DESCRIPTORS];
static int table_end;
static char paths[4 << 20];
static char *paths_end;

static const char *record_path(int fd) {
  char link[64];
  if (paths + sizeof paths - paths_end <= PATH_MAX) return NULL;
  fill(link, "/proc/self/fd/%", fd, 0);
  char *path = paths_end;
  long length = SYS(readlinkat, AT_FDCWD, link, path, PATH_MAX);
  if (length <= 0) return NULL;
  path[length] = 0;
  paths_end += length + 1;
  return path;
}

static bool is_channel(const struct descriptor *record) {
  return S_ISSOCK(record->file.st_mode) || S_ISFIFO(record->file.st_mode);
}

// The question is asked as by a stranger, to whom the process's own locks show too.
static bool is_locked(int fd) {
  struct flock lock = {.l_type = F_WRLCK};
  return SYS(fcntl, fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

static bool is_readable(int fd) {
  return SYS(ppoll, (&(struct pollfd){fd, POLLIN, 0}), 1, &(struct timespec){0}, NULL, 8) > 0;
}

static bool is_eventfd(const char *path) {
  const char *name = "anon_inode:[eventfd]";
  for (; path && *path == *name; path++, name++) {
    if (!*name) return true;
  }
  return false;
}

static long record(int fd, int reader) {
  if (fd == reader) return 0;
  if (fd >= MAX_DESCRIPTORS) return -EMFILE;
  struct descriptor *record = &table[fd];
  if (SYS(fstat, fd, &record->file) < 0) return 0;
  if (fd >= table_end) table_end = fd + 1;
  record->report = (struct report){
      .path = record_path(fd), .flags = (int)SYS(fcntl, fd, F_GETFL) & OPEN_FLAGS, .fate = INTACT, .set_aside = -1};
  record->closes_at_exec = SYS(fcntl, fd, F_GETFD) & FD_CLOEXEC;
  record->is_locked = S_ISREG(record->file.st_mode) && is_locked(fd);
  record->is_signalled = is_eventfd(record->report.path) && is_readable(fd);
  record->is_planned = false;
  record->lacks_watches = false;
  record->offset = is_channel(record) ? -1 : SYS(lseek, fd, 0, SEEK_CUR);
  // Inode numbers are reused, and all epoll and eventfd objects share one. So the open file itself gets
  // a mark that a later one lacks: its signal is named, though as the one that it would send anyway.
  record->mark = SYS(fcntl, fd, F_GETSIG);
  if (record->mark == 0 && SYS(fcntl, fd, F_SETSIG, SIGIO) == 0) record->mark = SIGIO;
  return 0;
}

long record_descriptors(void) {
  for (int fd = 0; fd < table_end; fd++) table[fd].report.fate = ABSENT;
  table_end = 0;
  paths_end = paths;
  return each_number("/proc/self/fd", record);
}

static bool is_recorded(int fd) { return fd < table_end && table[fd].report.fate != ABSENT; }

static bool is_same_time(struct timespec a, struct timespec b) { return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec; }

// Files get their times from a clock that ticks every few milliseconds. A write in the same tick would not show.
static void await_tick_after(struct timespec time) {
  for (struct timespec now; SYS(clock_gettime, CLOCK_REALTIME_COARSE, &now) == 0 && is_same_time(now, time);) {
    SYS(nanosleep, (&(struct timespec){0, NANOSECONDS_PER_MS / 2}), NULL);
  }
}

void record_files(void) {
  for (int fd = 0; fd < table_end; fd++) {
    struct report *report = &table[fd].report;
    const struct stat *file = &table[fd].file;
    if (!is_recorded(fd) || !S_ISREG(file->st_mode) || report->flags & O_PATH) continue;
    report->size = file->st_size;
    report->info = "";
    if (paths + sizeof paths - paths_end > MAX_INFO_BYTES) {
      char path[64];
      fill(path, "/proc/self/fdinfo/%", fd, 0);
      read_text(path, paths_end, MAX_INFO_BYTES);
      report->info = paths_end;
      while (*paths_end++) continue;
    }
    const long length = file->st_size < TAIL_BYTES ? file->st_size : TAIL_BYTES;
    if ((report->flags & O_ACCMODE) == O_RDONLY) SYS(pread64, fd, report->tail, length, file->st_size - length);
    await_tick_after(file->st_ctim);
  }
}

// For the helper's own, and those that it closes.
void forget_descriptor(int fd) { table[fd].report.fate = ABSENT; }

bool is_cut(long fd) { return fd >= 0 && fd < table_end && (table[fd].report.fate == CUT || table[fd].lacks_watches); }

// Puts `source` in the place of `fd`.
static void copy_to(long source, int fd) {
  if (source == fd) {
    SYS(fcntl, fd, F_SETFD, table[fd].closes_at_exec ? FD_CLOEXEC : 0);
  } else {
    SYS(dup3, source, fd, table[fd].closes_at_exec ? O_CLOEXEC : 0);
  }
}

static void move_to(long source, int fd) {
  copy_to(source, fd);
  if (source != fd) SYS(close, source);
}

// The number must stay taken, or its owner would use the next file that gets it. A socket or pipe
// looks as if its peer had closed it, which libraries recover from. Any use of another is an error.
static void cut(int fd) {
  int pair[2] = {0};
  if (is_channel(&table[fd]) && SYS(socketpair, AF_UNIX, SOCK_STREAM, 0, pair) == 0) {
    SYS(close, pair[1]);
    move_to(pair[0], fd);
  } else {
    move_to(SYS(openat, AT_FDCWD, "/", O_PATH), fd);
  }
  table[fd].report.fate = CUT;
}

static bool is_same_file(const struct stat *a, const struct stat *b) {
  return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

// Opens `path` in the place of `fd`, at the recorded offset, if it is the recorded file.
static bool reopen(int fd, const char *path, int flags) {
  struct descriptor *record = &table[fd];
  struct stat file = {0};
  if (!path || SYS(newfstatat, AT_FDCWD, path, &file, 0) < 0 || !is_same_file(&file, &record->file)) return false;
  long opened = SYS(openat, AT_FDCWD, path, flags | O_NONBLOCK | O_NOCTTY);
  if (opened < 0) return false;
  SYS(fcntl, opened, F_SETFL, flags);
  if (record->offset > 0) SYS(lseek, opened, record->offset, SEEK_SET);
  move_to(opened, fd);
  return true;
}

// An undo brings a deleted file back as a new one. What reads and writes a file may know it by its inode, as SQLite does.
static void follow_restored_file(struct descriptor *record) {
  struct stat file = {0};
  if ((record->report.flags & O_ACCMODE) == O_RDWR || !S_ISREG(record->file.st_mode) || !record->report.path) return;
  if (SYS(newfstatat, AT_FDCWD, record->report.path, &file, 0) < 0 || !S_ISREG(file.st_mode)) return;
  if (file.st_size != record->file.st_size || !is_same_time(file.st_mtim, record->file.st_mtim)) return;
  record->file.st_dev = file.st_dev;
  record->file.st_ino = file.st_ino;
}

// The host may keep a link of its own to a deleted file, so the count of links does not tell.
static bool has_lost_name(int fd) {
  static char path[PATH_MAX];
  const char ending[] = " (deleted)";
  char link[64];
  fill(link, "/proc/self/fd/%", fd, 0);
  long start = SYS(readlinkat, AT_FDCWD, link, path, sizeof path) - (long)(sizeof ending - 1);
  for (long at = 0; start >= 0 && path[start + at] == ending[at];) {
    if (!ending[++at]) return true;
  }
  return false;
}

static void restore(int fd, bool is_undo) {
  struct descriptor *record = &table[fd];
  const struct stat *then = &record->file;
  struct stat now = {0};
  record->report.set_aside = -1;
  if (is_undo && then->st_nlink) follow_restored_file(record);
  bool is_open = SYS(fstat, fd, &now) == 0 && is_same_file(&now, then) && SYS(fcntl, fd, F_GETSIG) == record->mark;
  // A later checkpoint has marked the files that it had too.
  is_open &= !((SYS(fcntl, fd, F_GETFL) ^ record->report.flags) & O_ACCMODE);
  // Writes to the deleted file would reach nobody.
  is_open &= !(is_undo && S_ISREG(now.st_mode) && then->st_nlink && has_lost_name(fd));
  if (!is_open) {
    // The keeper has the pipes to the host too, under the same numbers.
    char keepers[64];
    fill(keepers, "/proc/%/fd/%", SYS(getppid), fd);
    if (!reopen(fd, is_channel(record) ? keepers : record->report.path, record->report.flags)) {
      cut(fd);
      return;
    }
    SYS(fstat, fd, &now);
  }
  // An undo has written the old bytes, and the old time of writing. Nothing can set the time of the last change.
  bool has_same_time = is_undo ? is_same_time(now.st_mtim, then->st_mtim)
                               : is_same_time(now.st_ctim, then->st_ctim);
  bool differs = !has_same_time || now.st_size != then->st_size;
  bool is_changed = S_ISREG(now.st_mode) && differs;
  if (S_ISREG(now.st_mode) && !record->is_locked) SYS(fcntl, fd, F_SETLK, &(struct flock){.l_type = F_UNLCK});
  if (is_changed) record->report.fate = CHANGED;
  // A reader goes back with its buffer. A writer must not write over what the failed cell wrote.
  bool has_written = is_changed && (record->report.flags & O_ACCMODE) != O_RDONLY;
  if (record->offset >= 0 && !has_written) SYS(lseek, fd, record->offset, SEEK_SET);
  if (is_channel(record)) SYS(fcntl, fd, F_SETFL, (SYS(fcntl, fd, F_GETFL) & ~O_NONBLOCK) | record->report.flags);
  // The worker has taken a wake-up that this memory still expects, and libuv sends no other until it comes.
  // Adding 0 is enough for an epoll that watches only for edges.
  if (record->is_signalled) SYS(write, fd, &(unsigned long){!is_readable(fd)}, 8);
  copy_to(fd, fd);
  if (has_written) {
    // No thread may write old bytes to it. Python puts it back if that is safe.
    long real = SYS(fcntl, fd, F_DUPFD_CLOEXEC, table_end);
    cut(fd);
    if (real < 0) return;
    record->report.fate = CHANGED;
    record->report.set_aside = (int)real;
  }
}

static long close_if_new(int fd, int reader) {
  struct stat file = {0};
  if (fd == reader || is_recorded(fd) || SYS(fstat, fd, &file) < 0) return 0;
  for (int old = 0; old < table_end && S_ISREG(file.st_mode); old++) {
    if (is_recorded(old) && table[old].is_locked && is_same_file(&file, &table[old].file)) {
      // Closing any descriptor of a file would free all of the process's POSIX locks on it.
      SYS(flock, fd, LOCK_UN);
      return 0;
    }
  }
  SYS(close, fd);
  return 0;
}

// A standby shares the table with the worker, so the failed cell has opened and closed descriptors in it.
void restore_descriptors(bool is_undo) {
  // The cell may have used up the numbers, and the listing takes one.
  for (int fd = 0; each_number("/proc/self/fd", close_if_new) == -EMFILE && fd < MAX_DESCRIPTORS; fd++) {
    close_if_new(fd, -1);
  }
  for (int fd = 0; fd < table_end; fd++) {
    if (is_recorded(fd)) restore(fd, is_undo);
  }
}

#define EACH(change, plan) \
  for (const struct change *change = (plan)->changes; change < (plan)->changes + (plan)->change_count; change++)

// Leaves a fork with no open file in common with its parent. What the plan does not name is cut.
void separate_descriptors(const struct plan *plan) {
  EACH(change, plan) {
    // A thread may have closed it since the plan was made.
    if (!is_recorded(change->fd)) continue;
    char link[64];
    fill(link, "/proc/self/fd/%", change->fd, 0);
    table[change->fd].is_planned = change->action != REOPEN || reopen(change->fd, link, change->value);
    if (change->action == REPLACE) copy_to(change->value, change->fd);
  }
  for (int fd = 0; fd < table_end; fd++) {
    if (is_recorded(fd) && !table[fd].is_planned) cut(fd);
  }
  for (const struct remap *remap = plan->remaps; remap < plan->remaps + plan->remap_count; remap++) {
    if (remap->fd < 0) {
      SYS(mprotect, remap->start, remap->size, PROT_READ);
    } else {
      SYS(mmap, remap->start, remap->size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, remap->fd, remap->offset);
    }
  }
  EACH(change, plan) {
    if (change->action != CLOSE || !is_recorded(change->fd)) continue;
    SYS(close, change->fd);
    forget_descriptor(change->fd);
  }
  for (const struct watch *watch = plan->watches; watch < plan->watches + plan->watch_count; watch++) {
    if (!is_cut(watch->fd)) {
      SYS(epoll_ctl, watch->epoll, EPOLL_CTL_ADD, watch->fd, watch->event);
    } else if (is_recorded(watch->epoll)) {
      table[watch->epoll].lacks_watches = true;
    }
  }
}

// A keeper that held them would hide their closing from the other end.
void close_users_descriptors(const struct plan *plan) {
  for (int fd = 0; fd < table_end; fd++) table[fd].is_planned = false;
  EACH(change, plan) {
    if (change->action == STREAM && is_recorded(change->fd)) table[change->fd].is_planned = true;
  }
  for (int fd = 0; fd < table_end; fd++) {
    if (is_recorded(fd) && !table[fd].is_planned) SYS(close, fd);
  }
}

// Takes up the fork's three named pipes, in the place of the parent's.
bool open_streams(const struct plan *plan, const char *folder) {
  const char *names[] = {"stdin", "stdout", "stderr"};
  long place = SYS(openat, AT_FDCWD, folder, O_PATH | O_CLOEXEC);
  for (int stream = 0; stream < 3; stream++) {
    // Without O_NONBLOCK, a pipe whose host has gone would never open.
    long end = SYS(openat, place, names[stream], (stream ? O_WRONLY : O_RDONLY) | O_NONBLOCK);
    if (end < 0) return false;
    SYS(fcntl, end, F_SETFL, 0);
    EACH(change, plan) {
      if (change->action == STREAM && change->value == stream && is_recorded(change->fd)) copy_to(end, change->fd);
    }
    SYS(close, end);
  }
  SYS(close, place);
  return true;
}

// In a copy, what became of each descriptor. It is null past the last.
EXPORT const struct report *evalcell_descriptor(int fd) { return fd < table_end ? &table[fd].report : NULL; }
