//! Embeds the Python probe and, with the `tch` feature, makes the binary find libtorch and keep its GPU half.

use std::path::{Path, PathBuf};
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    embed_probe();
    if env::var_os("CARGO_FEATURE_TCH").is_some() {
        link_libtorch();
    }
}

fn embed_probe() {
    println!("cargo::rerun-if-changed=src/probe");
    let root = Path::new(&env::var_os("CARGO_MANIFEST_DIR").expect("set by Cargo")).join("src/probe");
    let files = walkdir::WalkDir::new(&root).sort_by_file_name().into_iter().flatten().map(|entry| entry.into_path());
    let entries: String = files
        .filter(|path| path.extension().is_some_and(|extension| extension == "py"))
        .map(|path| format!("({:?}, include_str!({path:?})),\n", path.strip_prefix(&root).unwrap_or(&path)))
        .collect();
    let list = Path::new(&env::var_os("OUT_DIR").expect("set by Cargo")).join("probe_files.rs");
    fs::write(list, format!("&[\n{entries}]")).expect("cannot write to OUT_DIR");
}

fn link_libtorch() {
    // torch-sys does not give the folder on Windows, where libraries are found through PATH.
    let Some(libraries) = env::var_os("DEP_TCH_LIBTORCH_LIB").map(PathBuf::from) else { return };
    let libraries = libraries.canonicalize().unwrap_or(libraries);
    println!("cargo::rustc-link-arg=-Wl,-rpath,{}", libraries.display());
    // No symbol of the GPU library is called by name, so the linker would drop it and CUDA would look absent.
    for name in ["torch_cuda", "torch_hip"] {
        if libraries.join(format!("lib{name}.so")).exists() {
            println!("cargo::rustc-link-arg=-Wl,--push-state,--no-as-needed,-l{name},--pop-state");
        }
    }
    if let Some(version) = version(&libraries) {
        println!("cargo::rustc-env=LIBTORCH_VERSION={version}");
    }
}

/// tch has no call for this, so it is taken from the headers.
fn version(libraries: &Path) -> Option<String> {
    let header = fs::read_to_string(libraries.join("../include/torch/headeronly/version.h")).ok()?;
    let number = |part| header.lines().find_map(|line| line.strip_prefix(&format!("#define TORCH_VERSION_{part} ")));
    Some(format!("{}.{}.{}", number("MAJOR")?, number("MINOR")?, number("PATCH")?))
}
