// What the files of this library give each other.
#include <stdbool.h>
#include <stddef.h>

#include "bash.h"

// Defines a built-in command, for `enable -f`.
#define BUILTIN(name, function)                                        \
  __attribute__((visibility("default"))) struct builtin name##_struct = \
      {#name, function, BUILTIN_ENABLED, (const char *const[]){"It is evalcell's own.", NULL}, #name, NULL}
// Calls a built-in command. No trap, trace or function of a cell's sees that.
#define CALL(builtin, ...) call(builtin, (const char *[]){__VA_ARGS__, NULL})

#define COUNT(array) (sizeof(array) / sizeof *(array))

// The host's pipes, where boot.sh has put them.
enum { REQUESTS = 250, OUTPUT = 251, ERRORS = 252 };

// builtins.c
extern bool has_called_exit;
int call(Builtin *, const char *const *words);
void wrap_builtins(void);
// False in a subshell, and once `exec` has made this process run a script that has no `#!` line.
bool is_kernel(void);

// cell.c
enum phase { IDLE, RUNNING, ENDING };
extern volatile sig_atomic_t phase;
// It exists while a stopped cell's EXIT trap runs, so that the host's SIGINT spares that trap's commands.
extern const char *cleanup_file;
// `status` is `$?` before and after. With `is_part`, it returns whether the script goes on.
bool run_cell(char *code, int *status, bool is_part);
_Noreturn void end_cell(int status);

// groups.c
// These three run before a `fork`, in its child, and at the next SIGURG. The last says whether that signal was for it.
void hold_child(void);
void await_group(void);
bool release_child(void);
// Those that the shell waits for, and that have left its Unix session. The host does not see them.
void signal_detached_commands(int signal);
// False once it has been reaped, when its id may be a stranger's.
bool is_child(pid_t);
// Signals the groups that this script has made, whose processes a script would have in its own.
void signal_script(int signal);
void leave_groups_behind(void);

// jobs.c
// Whether `wait` has reaped a process and not yet noted that. If a signal took the shell out now, the status would be lost.
bool is_wait_reaping(void);
// Drops the jobs to which that has happened all the same, since they would seem to run for ever.
void forget_lost_jobs(void);
Builtin kill_with_groups;

// repair.c
void note_settings(void);
void leave_forgotten_functions(void);
void reread_variables(void);
void reset_expansions(void);

// request.c
struct request {
  char *id, *flags, *input, *code;
  // The name of a variable that could not be set.
  char *refused;
};
// False if the variable is read-only.
bool assign(const char *name, const char *value);
struct request read_request(void);
void free_request(const struct request *);

// shell.c
char *copy_of(const char *);
void *array_named(const char *);
void become_script(void);
void name_script(const char *name);
// Returns the mask from before.
sigset_t block_signals(void);
void restore_signals(sigset_t);
void unblock_signals(void);
// Leaves every function, loop, redirection and trap that was running.
void unwind(void);

// signals.c
// The signal that is ending the cell, or 0.
extern volatile sig_atomic_t ending_signal;
extern long patience_ms;
bool has_action(int trap);
void handle_sigurg(void);
void take_signals(void);
void forget_signals(void);
// For a new child, while its signals are still blocked.
void drop_our_traps(void);
Builtin trap_beside_ours;

// streams.c
// Uses /dev/null for a stream that is given as -1.
void set_streams(int input, int output, int errors);
bool open_streams(const char *input_path);
void keep_streams(bool goes_on);
void note_descriptors(void);
// Closes those that it can't bring back.
void restore_descriptors(void);

// syntax.c
// Makes it the parser's input.
void read_from(char *code);
// If it is not, the shell's message is in the file `complaints`.
bool is_whole(char *code, const char *complaints);
