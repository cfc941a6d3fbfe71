// Runs a cell as the shell runs a script. Where a script's shell would exit, only the cell ends.
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "driver.h"

volatile sig_atomic_t phase;
const char *cleanup_file;
static sigjmp_buf cell_end;
static Command *command;

void end_cell(int status) {
  last_command_exit_value = status;
  siglongjmp(cell_end, 1);
}

static void on_exit_of_shell(void) {
  // Before Bash 5.2, a failed `exec` does not set the status.
  if (is_kernel() && phase != IDLE) end_cell(last_command_exit_value ? last_command_exit_value : 127);
}

// A failed `exec`, and some errors under `set -e`, call `exit_shell` with no jump to `top_level`.
// Readline's is the only hook that it calls before it runs the EXIT trap and closes things.
static void catch_exits(void) {
  rl_deprep_term_function = on_exit_of_shell;
  rl_readline_state |= RL_STATE_TERMPREPPED;
  bash_readline_initialized = 1;
}

static void dispose_of_command(void) {
  Command *old = command;
  command = NULL;
  dispose_command(old);
}

// Returns true at the end of the code, and false where a script would end before that.
static bool run_commands(void) {
  while (!EOF_Reached) {
    executing = 0;
    dispose_of_command();
    unlink_fifo_list();
    if (temporary_env) dispose_used_env_vars();
    indirection_level = 1;
    if (read_command() != 0) return false;
    command = global_command;
    global_command = NULL;
    executing = 1;
    stdin_redir = 0;
    if (command) execute_command(command);
    if (just_one_command || interrupt_state) return false;
  }
  return true;
}

// Whether a script goes on with its next command after a jump to `top_level`, as it does after `$((1 / 0))`.
static bool survives(int jump) {
  if (jump != DISCARD || phase != RUNNING || ending_signal) return false;
  // At FUNCNEST, the shell jumps without leaving its functions.
  top_level_cleanup();
  if (last_command_exit_value == 0) last_command_exit_value = 1;
  // Under `set -m`, the shell takes a command's death by SIGINT as its own interrupt.
  return last_command_exit_value != 128 + SIGINT;
}

// Bash 5.2 brought that function. With it, the trap does not see the local variables of what `set -e` has ended.
static int run_exit_trap_after(int jump) {
  if (jump != ERREXIT || !reset_local_contexts) return run_exit_trap();
  // They are only hidden, since their functions must still be left.
  struct scope *scope = shell_variables;
  int depth = variable_context;
  shell_variables = global_variables;
  variable_context = 0;
  int status = run_exit_trap();
  shell_variables = scope;
  variable_context = depth;
  return status;
}

bool run_cell(char *code, int *status, bool is_part) {
  volatile bool is_at_end = false;
  volatile int jump = 0;
  catch_exits();
  take_signals();
  note_settings();
  read_from(code);
  last_command_exit_value = *status;
  if (!sigsetjmp(cell_end, 0)) {
    switch (sigsetjmp(top_level, 0)) {
      case 0: phase = RUNNING; break;
      case DISCARD: jump = DISCARD; break;
      case ERREXIT: jump = ERREXIT; break;
      default: jump = EXITPROG;
    }
    // A process of a pipeline comes here too, if it fails to expand its words.
    if (!is_kernel()) exit_shell(last_command_exit_value);
    unblock_signals();
    if (jump == 0 || survives(jump)) is_at_end = run_commands();
  }
  // An exit or a stop in the trap comes back to one of the two places above.
  bool has_exit_trap = trap_list[EXIT_TRAP] && !(is_part && is_at_end);
  if (phase == RUNNING) {
    phase = ENDING;
    interrupt_state = 0;
    if (ending_signal == SIGINT) last_command_exit_value = 128 + SIGINT;
    if (has_exit_trap) {
      forget_signals();
      forget_lost_jobs();
      if (ending_signal) {
        reread_variables();
        close(open(cleanup_file, O_WRONLY | O_CREAT | O_NONBLOCK, 0600));
      }
      last_command_exit_value = run_exit_trap_after(jump);
    }
  }
  phase = IDLE;
  if (ending_signal) unlink(cleanup_file);
  interrupt_state = 0;
  // A script dies of its signal, whatever its trap does.
  *status = ending_signal ? 128 + ending_signal : last_command_exit_value & 255;
  fflush(stdout);
  if (has_exit_trap || !is_at_end) {
    forget_signals();
    unwind();
  }
  if (has_exit_trap) restore_default_signal(EXIT_TRAP);
  executing = 0;
  dispose_of_command();
  return is_part && is_at_end;
}
