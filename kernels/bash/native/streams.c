// Gives cells their standard streams, and looks after the shell's other descriptors.
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "driver.h"

enum { STREAMS = 3 };
static const int USUAL[STREAMS] = {-1, OUTPUT, ERRORS};
// In a script, a redirection of the shell's own streams holds for the next part.
static int kept[STREAMS] = {-1, OUTPUT, ERRORS};

// The files from before the cell. A copy of each would keep the cell from closing it.
static struct file {
  bool is_open;
  int mode;
  dev_t device;
  ino_t number;
} before[REQUESTS];

void set_streams(int input, int output, int errors) {
  // It must not get the number of a stream that a cell has closed.
  int opened = open("/dev/null", O_RDWR), null = fcntl(opened, F_DUPFD, STREAMS);
  close(opened);
  const int sources[] = {input, output, errors};
  for (int stream = 0; stream < STREAMS; stream++) dup2(sources[stream] < 0 ? null : sources[stream], stream);
  close(null);
}

bool open_streams(const char *input_path) {
  int input = *input_path ? open(input_path, O_RDONLY) : kept[0];
  if (*input_path && input < 0) return false;
  set_streams(input, kept[1], kept[2]);
  if (*input_path) close(input);
  return true;
}

void keep_streams(bool goes_on) {
  for (int stream = 0; stream < STREAMS; stream++) {
    if (kept[stream] > ERRORS) close(kept[stream]);
    kept[stream] = goes_on ? fcntl(stream, F_DUPFD_CLOEXEC, ERRORS + 1) : USUAL[stream];
    // A low `ulimit -n` must not silence the rest.
    if (kept[stream] < 0 && errno != EBADF) kept[stream] = USUAL[stream];
  }
}

static struct file file_at(int descriptor) {
  struct stat status;
  if (fstat(descriptor, &status) != 0) return (struct file){.is_open = false};
  return (struct file){true, fcntl(descriptor, F_GETFL) & O_ACCMODE, status.st_dev, status.st_ino};
}

static bool is_same(struct file one, struct file other) {
  return one.is_open == other.is_open && one.mode == other.mode && one.device == other.device && one.number == other.number;
}

void note_descriptors(void) {
  for (int at = STREAMS; at < REQUESTS; at++) before[at] = file_at(at);
}

// While a descriptor is redirected, the shell has a new one for its old file, which no program inherits.
static void bring_back(int descriptor) {
  for (int copy = STREAMS; copy < REQUESTS; copy++) {
    if (before[copy].is_open || fcntl(copy, F_GETFD) != FD_CLOEXEC) continue;
    if (is_same(before[descriptor], file_at(copy)) && dup2(copy, descriptor) >= 0) return;
  }
}

void restore_descriptors(void) {
  for (int at = STREAMS; at < REQUESTS; at++) {
    if (before[at].is_open) bring_back(at);
  }
  for (int at = STREAMS; at < REQUESTS; at++) {
    if (!is_same(before[at], file_at(at))) close(at);
  }
}
