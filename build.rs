//! Lists the drivers' modules, and compiles the QuickJS driver to bytecode, and the code in C.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use rquickjs::{CatchResultExt, Context, Module, Runtime, WriteOptions};

/// Each module is given these as they were before any cell ran.
const BUILT_INS: &str = "Array, ArrayBuffer, BigInt, Boolean, DOMException, DataView, Date, Error, JSON, Map, Math, Number, \
    Object, Promise, RangeError, Reflect, RegExp, Set, String, Symbol, TypeError, Uint8Array, WeakMap, performance, host";

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    list_drivers(&out)?;
    compile_quickjs_driver(&out)?;
    compile_launcher(&out)?;
    compile_bash_library(&out)?;
    compile_native_helper(&out)
}

fn link(linker: &mut Command, output: &Path) -> Result<(), Box<dyn Error>> {
    let ran = linker.arg("-o").arg(output).output()?;
    if ran.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&ran.stderr).into()) }
}

fn compile_launcher(out: &Path) -> Result<(), Box<dyn Error>> {
    const SOURCE: &str = "kernels/launcher.c";
    println!("cargo::rerun-if-changed={SOURCE}");
    let compiler = cc::Build::new().opt_level(2).debug(false).try_get_compiler()?;
    link(compiler.to_command().args(["-s", SOURCE]), &out.join("launcher"))
}

/// Bash's own program has the names that it leaves undefined.
fn compile_bash_library(out: &Path) -> Result<(), Box<dyn Error>> {
    let mut linker = cc::Build::new().opt_level(2).debug(false).try_get_compiler()?.to_command();
    // Hidden names can't clash with the shell's.
    linker.args(["-shared", "-s", "-fvisibility=hidden", "-pthread"]);
    let is_apple = env::var("CARGO_CFG_TARGET_VENDOR")? == "apple";
    linker.arg(if is_apple { "-Wl,-undefined,dynamic_lookup" } else { "-Wl,-z,now" });
    link(linker.args(sources(Path::new("kernels/bash/native"), "c")?), &out.join("bash.so"))
}

/// The files in `folder` and below that have this extension, sorted.
fn sources(folder: &Path, extension: &str) -> io::Result<Vec<PathBuf>> {
    println!("cargo::rerun-if-changed={}", folder.display());
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            // Python's caches would have this run again after each import.
            found.extend(if path.ends_with("__pycache__") { Vec::new() } else { sources(&path, extension)? });
        } else if path.extension().is_some_and(|own| own == extension) {
            found.push(path);
        }
    }
    found.sort();
    Ok(found)
}

/// Writes a Rust slice of each module's name and source.
fn list_modules(file: &Path, modules: impl Iterator<Item = (String, PathBuf)>) -> io::Result<()> {
    let entry = |(name, path): (String, PathBuf)| {
        format!("({name:?}, include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/{}\")))", path.display())
    };
    fs::write(file, format!("&[{}]", modules.map(entry).collect::<Vec<_>>().join(", ")))
}

fn list_drivers(out: &Path) -> io::Result<()> {
    // The client's codec of rich values becomes the driver's `_rich`, so that both ends have the same code.
    let mut named = Vec::new();
    for (root, folder) in [("kernels/python/_evalcell", ""), ("python/evalcell", "_rich")] {
        for path in
            sources(&Path::new(root).join(folder), "py")?.into_iter().filter(|path| !path.ends_with("__init__.py"))
        {
            let name = path.strip_prefix(root).unwrap_or(&path).with_extension("");
            named.push((name.display().to_string().replace('/', "."), path));
        }
    }
    list_modules(&out.join("python_modules.rs"), named.into_iter())?;

    let root = Path::new("kernels/js");
    let node = sources(root, "js")?
        .into_iter()
        .filter(|path| !path.starts_with(root.join("quickjs")) && !path.ends_with("boot.js"));
    let named =
        node.map(|path| (path.strip_prefix(root).unwrap_or(&path).with_extension("").display().to_string(), path));
    list_modules(&out.join("node_modules.rs"), named)
}

/// A shared library, as hexadecimal text for the wire. It is empty for a system that the helper does not know.
fn compile_native_helper(out: &Path) -> Result<(), Box<dyn Error>> {
    const FOLDER: &str = "kernels/python/native";
    println!("cargo::rerun-if-changed={FOLDER}");
    let mut text = String::new();
    if env::var("CARGO_CFG_TARGET_OS")? == "linux" && env::var("CARGO_CFG_TARGET_ARCH")? == "x86_64" {
        let library = out.join("native.so");
        let mut build = cc::Build::new();
        build.opt_level(2).debug(false).flag("-fvisibility=hidden");
        // The helper calls no library, and a copied thread gets no shadow stack.
        build.flag("-fno-stack-protector").flag("-fcf-protection=none");
        build.files(
            ["confine.c", "copy.c", "descriptors.c", "memory.c", "text.c", "threads.c", "waits.c"]
                .map(|name| Path::new(FOLDER).join(name)),
        );
        let mut linker = build.try_get_compiler()?.to_command();
        // It must load into any Python, so it names no library.
        linker.args(["-shared", "-nostdlib", "-s", "-Wl,-z,now"]).args(build.try_compile_intermediates()?);
        link(&mut linker, &library)?;
        for byte in fs::read(library)? {
            text += &format!("{byte:02x}");
        }
    }
    Ok(fs::write(out.join("native.hex"), text)?)
}

/// Parsing it would be most of a kernel's start.
fn compile_quickjs_driver(out: &Path) -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=kernels/js");
    let context = Context::full(&Runtime::new()?)?;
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
