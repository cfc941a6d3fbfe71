// What this library uses of Bash's own program. Bash 4.4 to 5.3 export all of it.
// The library is bound as it loads, so a Bash that lacks a name refuses it then.
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <sys/types.h>

typedef struct word_list {
  struct word_list *next;
  struct {
    char *text;
  } *word;
} WordList;
typedef struct command Command;
typedef int Builtin(WordList *);

struct builtin {
  const char *name;
  Builtin *function;
  int flags;
  const char *const *long_doc;
  const char *short_doc;
  char *handle;
};
enum { BUILTIN_ENABLED = 1 };

// One of a ring. Bash 5.3 has another `int` before `command`, in what was padding on a 64-bit system.
struct process {
  struct process *next;
  pid_t pid;
  int status, running;
  char *command;
};

// These four have more members.
struct job {
  char *folder;
  struct process *processes;
  pid_t group;
  int state, flags;
};
struct job_counts {
  long most_children;
  int process_counts[5], slots;
};
struct variable {
  char *name;
  void *value;
  char *exportstr;
  void *dynamic_value, *assign_func;
  int attributes;
};
struct scope {
  char *name;
  int depth, flags;
  struct scope *inner, *outer;
};
enum { JOB_RUNNING = 1, HAS_JOB_CONTROL = 4 };
enum { IS_ARRAY = 4, IS_FUNCTION_SCOPE = 4, DISPOSE_OF_ELEMENTS = 1 };

// Why the shell has jumped to `top_level`. Every other code ends a script too.
enum { DISCARD = 2, EXITPROG = 3, ERREXIT = 4 };
enum { EXIT_TRAP = 0 };

void xfree(void *);
void *xrealloc(void *, size_t);
ssize_t zread(int, char *, size_t);

// Built-in commands.
extern char *this_command_name;
extern Builtin *this_shell_builtin;
Builtin exit_builtin, export_builtin, kill_builtin, printf_builtin, return_builtin, set_builtin, shopt_builtin,
    trap_builtin, unset_builtin, wait_builtin;
struct builtin *builtin_address_internal(const char *name, int even_if_disabled);
WordList *strvec_to_word_list(const char *const *, int copy, int first);
char **strvec_from_word_list(WordList *, int copy, int first, int *count);
void dispose_words(WordList *);

// Options.
extern int errexit_flag, exit_immediately_on_error, glob_dot_filenames, job_control, just_one_command, posixly_correct;
int minus_o_option_value(const char *);
char *get_current_options(void);
void set_current_options(const char *);
void set_shellopts(void);

// Variables.
extern char *dollar_vars[];
extern struct scope *shell_variables, *global_variables;
extern void *temporary_env, *this_shell_function;
extern int array_needs_making, funcnest_max, variable_context;
struct variable *find_variable(const char *);
char *get_string_value(const char *);
int array_insert(void *, intmax_t, const char *);
char *array_reference(void *, intmax_t);
void *array_shift(void *, int count, int flags);
void make_funcname_visible(int);
void stupidly_hack_special_variables(const char *);
void pop_var_context(void);
void pop_dollar_vars(void);
// It is null before Bash 5.2.
__attribute__((weak)) void reset_local_contexts(void);
void dispose_used_env_vars(void);
void *save_pipestatus_array(void);
void restore_pipestatus_array(void *);
void *all_aliases(void);
void phash_flush(void);

// Parsing.
extern Command *global_command;
extern int EOF_Reached, line_number;
void with_input_from_string(char *, const char *name);
void reset_parser(void);
int yyparse(void);
int read_command(void);
void dispose_command(Command *);

// Running.
extern sigjmp_buf top_level;
extern volatile int last_command_exit_value;
extern int executing, executing_builtin, evalnest, indirection_level, parse_and_execute_level, return_catch_flag,
    startup_state, stdin_redir, want_pending_command;
extern char **subshell_argv;
int execute_command(Command *);
WordList *expand_string_unsplit(char *, int quoted);
void top_level_cleanup(void);
void clear_unwind_protect_list(int);
void unlink_fifo_list(void);
_Noreturn void exit_shell(int);

// Jobs.
extern struct job **jobs;
extern struct job_counts js;
extern struct process *the_pipeline;
extern pid_t pipeline_pgrp, shell_pgrp;
extern volatile pid_t last_asynchronous_pid, last_made_pid;
void delete_job(int index, int flags);
void coproc_pidchk(pid_t, int status);
void unfreeze_jobs_list(void);
void stop_making_children(void);

// Signals and traps.
extern char *trap_list[];
extern int pending_traps[], running_trap, trap_saved_exit_value, wait_intr_flag, wait_signal_received;
extern volatile sig_atomic_t interrupt_state;
enum { IN_ANY_CASE = 3 };
int decode_signal(const char *, int flags);
void set_signal(int, const char *action);
void restore_default_signal(int);
int signal_is_ignored(int);
int signal_in_progress(int);
void trap_handler(int);
int run_exit_trap(void);
void run_trap_cleanup(int);
void set_sigchld_handler(void);

// Readline's hook for a terminal that must be put back, and the state that says so.
extern void (*rl_deprep_term_function)(void);
extern unsigned long rl_readline_state;
extern int bash_readline_initialized;
enum { RL_STATE_TERMPREPPED = 4 };
