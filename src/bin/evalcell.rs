//! The `evalcell` program. Its commands are in `src/cli`, where they can use what the library keeps private.

fn main() {
    // Returning would wait for a read of standard input that may still be blocked.
    std::process::exit(evalcell::run_program().into());
}
