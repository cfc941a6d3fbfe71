// Keeps a thread that a copy leaves out from acting outside the process.
//
// Such a thread must finish the native call that it is in, since it may hold locks. That call could repeat a write,
// or delete a database's journal by its path.

#include "helper.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>

static const unsigned short REFUSED[] = {
#ifdef SYS_open  // Newer processors lack these.
    SYS_open, SYS_creat, SYS_unlink, SYS_rename, SYS_mkdir, SYS_rmdir, SYS_link, SYS_symlink,
#endif
    SYS_openat, SYS_unlinkat, SYS_renameat, SYS_renameat2, SYS_mkdirat, SYS_linkat, SYS_symlinkat,
    SYS_write, SYS_writev, SYS_pwrite64, SYS_pwritev, SYS_pwritev2, SYS_sendfile, SYS_copy_file_range, SYS_splice,
    SYS_truncate, SYS_ftruncate, SYS_fallocate,
    SYS_connect, SYS_sendto, SYS_sendmsg, SYS_sendmmsg,
    SYS_execve, SYS_kill,
};
#define COUNT (sizeof REFUSED / sizeof *REFUSED)

// A seccomp filter binds only the thread that installs it.
void confine_thread(void) {
  struct sock_filter steps[COUNT + 3];
  steps[0] = (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr));
  for (unsigned i = 0; i < COUNT; i++) {
    steps[1 + i] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, REFUSED[i], (unsigned char)(COUNT - i), 0);
  }
  steps[COUNT + 1] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
  steps[COUNT + 2] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EIO);
  SYS(prctl, PR_SET_NO_NEW_PRIVS, 1);
  SYS(prctl, PR_SET_SECCOMP, SECCOMP_MODE_FILTER, (&(struct sock_fprog){COUNT + 3, steps}));
}
