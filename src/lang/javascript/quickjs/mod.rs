//! QuickJS inside the host, each instance on a thread of its own.

mod alarm;
mod embedded;
mod engine;
mod link;
mod locale;
mod natives;
mod raw;
mod worker;

use std::sync::Arc;

use self::embedded::QuickJs;
pub use self::worker::run_worker;
use crate::kernel::driver::DriverKernel;
use crate::lang::BuiltIn;

pub(in crate::lang) static QUICKJS: BuiltIn = BuiltIn {
    name: "quickjs",
    aliases: &["js", "javascript", "ts", "typescript"],
    typescript_aliases: &["ts", "typescript"],
    language: &super::LANGUAGE,
    make: |options| {
        if options.out_of_process { Arc::new(DriverKernel::new(&worker::DRIVER)) } else { Arc::new(QuickJs) }
    },
};
