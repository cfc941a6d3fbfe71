// Starts a session's commands and opens its files, from inside its sandbox.
//
// Commands that came from separate sandboxes could not signal each other, and each would pay for its own mounts. So one
// launcher lasts. It is in C because it must run where there is no interpreter, for any program that links the library.
//
// The host sends a byte with four descriptors on CONTROL: a socket, and the three standard streams. The launcher forks
// a keeper, which reads the request from that socket and answers there. src/process/launcher.rs is the other end.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

enum { CONTROL = 3, DESCRIPTORS = 4 };
enum report { STARTED = 1, EXITED, FAILED, OPENED };

typedef union {
  struct cmsghdr aligned;
  char bytes[CMSG_SPACE(DESCRIPTORS * sizeof(int))];
} Ancillary;

// The keeper's socket to the host.
static int host;

// An orphan then stays a descendant, so the host can find it even if it has left the Unix session.
static void adopt_orphans(void) {
#ifdef __linux__
  prctl(PR_SET_CHILD_SUBREAPER, 1);
#endif
}

static void report(enum report kind, int first, int second, int descriptor) {
  int32_t words[] = {(int32_t)kind, first, second};
  struct iovec data = {words, sizeof words};
  struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1};
  Ancillary ancillary;
  if (descriptor >= 0) {
    memset(&ancillary, 0, sizeof ancillary);
    message.msg_control = ancillary.bytes;
    message.msg_controllen = CMSG_SPACE(sizeof(int));
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    *header = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &descriptor, sizeof(int));
  }
  sendmsg(host, &message, 0);
}

_Noreturn static void fail(int error) {
  report(FAILED, error, 0, -1);
  _exit(1);
}

static void read_exactly(void *into, size_t size) {
  for (size_t done = 0; done < size;) {
    ssize_t count = read(host, (char *)into + done, size - done);
    if (count <= 0) _exit(1);
    done += (size_t)count;
  }
}

// A request is its size, the number of its words, and the words, each with a NUL after it.
static char **read_request(void) {
  uint32_t head[2];
  read_exactly(head, sizeof head);
  char *text = malloc(head[0]);
  char **words = calloc(head[1] + 1, sizeof *words);
  if (!text || !words) fail(ENOMEM);
  read_exactly(text, head[0]);
  for (uint32_t index = 0; index < head[1]; index++, text += strlen(text) + 1) words[index] = text;
  return words;
}

// `execvp` also says EACCES for a missing program, if any folder on PATH is closed.
static int is_on_path(const char *name) {
  char path[PATH_MAX];
  for (const char *folder = getenv("PATH"); folder && *folder; folder += *folder == ':') {
    int length = (int)strcspn(folder, ":");
    snprintf(path, sizeof path, "%.*s/%s", length, folder, name);
    if (access(path, F_OK) == 0) return 1;
    folder += length;
  }
  return 0;
}

// The words are changes to the environment, an empty word, and the arguments.
_Noreturn static void become(char **words) {
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, NULL);
  setpgid(0, 0);
  for (; **words; words++) putenv(*words);
  char **arguments = words + 1;
  execvp(arguments[0], arguments);
  int error = errno;
  if (error == EACCES && !strchr(arguments[0], '/') && !is_on_path(arguments[0])) error = ENOENT;
  dprintf(2, "evalcell: %s: %s\n", arguments[0], error == ENOENT ? "command not found" : strerror(error));
  _exit(error == ENOENT ? 127 : 126);
}

// The keeper outlasts the command, for as long as anything that the command started is alive.
static void run(const char *folder, char **words, const int *streams) {
  if (chdir(folder) < 0) fail(errno);
  adopt_orphans();
  pid_t keeper = getpid();
  pid_t command = fork();
  if (command < 0) fail(errno);
  if (command == 0) {
    // The command could kill the keeper before that had reported, and the host would say that nothing had run.
    report(STARTED, keeper, getpid(), -1);
    for (int number = 0; number < 3; number++) dup2(streams[number], number);
    become(words);
  }
  for (int number = 0; number < 3; number++) close(streams[number]);
  int status;
  for (pid_t ended; (ended = wait(&status)) > 0;) {
    if (ended == command) report(EXITED, status, 0, -1);
  }
}

static void make_parents(char *path) {
  for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
    *slash = '\0';
    if (access(path, F_OK) < 0 && mkdir(path, 0777) < 0 && errno != EEXIST) fail(errno);
    *slash = '/';
  }
}

static void open_file(char *path, int flags) {
  struct stat about;
  // Opening a pipe or a device can wait, or wake another process.
  if (stat(path, &about) < 0) {
    if (errno == ENOENT && (flags & O_CREAT)) make_parents(path);
  } else if (!S_ISREG(about.st_mode)) {
    fail(S_ISDIR(about.st_mode) ? EISDIR : EINVAL);
  }
  int file = open(path, flags | O_NONBLOCK | O_NOCTTY, 0666);
  if (file < 0) fail(errno);
  report(OPENED, 0, 0, file);
}

_Noreturn static void keep(const int *descriptors) {
  close(CONTROL);
  signal(SIGCHLD, SIG_DFL);
  host = descriptors[0];
  for (int index = 0; index < DESCRIPTORS; index++) fcntl(descriptors[index], F_SETFD, FD_CLOEXEC);
  char **words = read_request();
  if (strcmp(words[0], "run") == 0) run(words[1], words + 2, descriptors + 1);
  if (strcmp(words[0], "read") == 0) open_file(words[1], O_RDONLY);
  if (strcmp(words[0], "write") == 0) open_file(words[1], O_WRONLY | O_CREAT | O_TRUNC);
  if (strcmp(words[0], "append") == 0) open_file(words[1], O_WRONLY | O_CREAT | O_APPEND);
  _exit(0);
}

int main(void) {
  // A command that signals its parent, or every process, then stops neither the launcher nor a keeper.
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, NULL);
  signal(SIGCHLD, SIG_IGN);
  adopt_orphans();
  for (;;) {
    char byte;
    struct iovec data = {&byte, 1};
    Ancillary ancillary;
    struct msghdr message = {
        .msg_iov = &data, .msg_iovlen = 1, .msg_control = ancillary.bytes, .msg_controllen = sizeof ancillary.bytes};
    ssize_t count = recvmsg(CONTROL, &message, 0);
    if (count < 0 && errno == EINTR) continue;
    int descriptors[DESCRIPTORS];
    struct cmsghdr *header = count > 0 ? CMSG_FIRSTHDR(&message) : NULL;
    if (!header || header->cmsg_len != CMSG_LEN(sizeof descriptors)) return 0;
    memcpy(descriptors, CMSG_DATA(header), sizeof descriptors);
    pid_t keeper = fork();
    if (keeper == 0) keep(descriptors);
    host = descriptors[0];
    if (keeper < 0) report(FAILED, errno, 0, -1);
    for (int index = 0; index < DESCRIPTORS; index++) close(descriptors[index]);
  }
}
