//! Maps a command's result to an exit code.

use std::process::ExitCode;

use netsplit::cli::{self, Exit};
use netsplit::run::BadInput;

/// Page faults and small allocations are a sixth of a check with the system's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // A panic is the tool's failure, and Rust's own 101 is not one of our codes.
    let exit = std::panic::catch_unwind(cli::main).unwrap_or(Ok(Exit::Failed));
    let exit = exit.unwrap_or_else(|error| {
        cli::warn(format_args!("netsplit: {error:#}"));
        if error.is::<BadInput>() {
            Exit::BadInput
        } else {
            Exit::Failed
        }
    });
    ExitCode::from(match exit {
        Exit::Valid => 0,
        Exit::Violation => 1,
        Exit::Unknown => 2,
        Exit::Interrupted => cli::INTERRUPTED,
        Exit::BadInput => BadInput::EXIT_CODE,
        Exit::Failed => 255,
        Exit::Passed(code) => code,
    })
}
