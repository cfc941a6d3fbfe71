//! Compiles the QuickJS driver to bytecode, since parsing it would be most of a kernel's start.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

use rquickjs::{CatchResultExt, Context, Module, Runtime, WriteOptions};

/// Each module is given these as they were before any cell ran.
const BUILT_INS: &str = "Array, ArrayBuffer, BigInt, Boolean, DOMException, DataView, Date, Error, JSON, Map, Math, Number, \
    Object, Promise, RangeError, Reflect, RegExp, Set, String, Symbol, TypeError, Uint8Array, WeakMap, performance, host";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=kernels/js");
    let (out, context) = (PathBuf::from(env::var("OUT_DIR")?), Context::full(&Runtime::new()?)?);
    let mut table = Vec::new();
    for folder in ["", "quickjs", "state"] {
        for entry in fs::read_dir(Path::new("kernels/js").join(folder))? {
            let path = entry?.path();
            let Some(name) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".js")) else { continue };
            let source = fs::read_to_string(&path)?;
            let text = if name == "boot" {
                format!(
                    "export default (host) => {{ const builtIns = {{{BUILT_INS}}}; {source}\nreturn boot(builtIns) }}"
                )
            } else {
                format!("export default ({{{BUILT_INS}}}) => function (module, require) {{{source}}}")
            };
            let bytecode = context.with(|ctx| {
                let module = Module::declare(ctx.clone(), format!("evalcell:{name}"), text);
                module
                    .and_then(|module| module.write(WriteOptions::default()))
                    .catch(&ctx)
                    .map_err(|error| error.to_string())
            })?;
            fs::write(out.join(name), bytecode)?;
            table.push(format!("({name:?}, include_bytes!(concat!(env!(\"OUT_DIR\"), \"/{name}\")))"));
        }
    }
    table.sort();
    Ok(fs::write(out.join("modules.rs"), format!("&[{}]", table.join(", ")))?)
}
