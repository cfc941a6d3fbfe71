//! How Node and Bun are found and started. They share one driver, `kernels/js/process`.

use std::sync::Arc;

use serde_json::json;

use super::compile::{Columns, Compiler};
use crate::kernel::ChildSpec;
use crate::kernel::driver::{Driver, DriverKernel, Force};
use crate::lang::BuiltIn;
use crate::workspace::bytecode;

const BOOT: &str = include_str!("../../../kernels/js/process/boot.js");

pub(in crate::lang) static NODE: BuiltIn = BuiltIn {
    name: "node",
    aliases: &["nodejs", "system-js"],
    typescript_aliases: &[],
    language: &super::LANGUAGE,
    make: |_| Arc::new(DriverKernel::new(&NODE_DRIVER)),
};

pub(in crate::lang) static BUN: BuiltIn =
    BuiltIn { name: "bun", aliases: &["system-js"], make: |_| Arc::new(DriverKernel::new(&BUN_DRIVER)), ..NODE };

static NODE_DRIVER: Driver = Driver {
    language: "javascript",
    instructions: "TypeScript, top-level `await`, `require` and `import` work. Standard input is empty.",
    child: |_| {
        ChildSpec::new("node")
            // Terminated code leaves the async id stack unbalanced, which Node would take as fatal.
            .args(["--no-force-async-hooks-checks", "-e", BOOT])
            .env(bytecode::NO_CACHE, "1")
            .install_hint("install Node 20 or later, or name it with kernels.node.command (--node)")
    },
    skips_shim: false,
    modules: include!(concat!(env!("OUT_DIR"), "/node_modules.rs")),
    settings: |launch| json!({"reload_modules": launch.config.options.reload_modules}),
    force: Force::ControlPipe,
    encode: super::encode,
    compiler: Some(|| Box::new(Compiler::new(Columns::Utf16, true))),
    copy_helper: None,
    limits_memory: false,
    takes_stdin: false,
    template: None,
};

static BUN_DRIVER: Driver = Driver {
    child: |_| {
        ChildSpec::new("bun")
            .args(["--no-install", "-e", BOOT])
            .env(bytecode::NO_CACHE, "1")
            .install_hint("install Bun, or name it with kernels.bun.command (--bun)")
    },
    force: Force::RepeatedSignal,
    ..NODE_DRIVER
};
