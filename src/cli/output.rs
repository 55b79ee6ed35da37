//! Writes a report's forms to where they were asked for.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use super::arguments::Output;
use crate::report::document::Document;
use crate::report::redact::{Identity, Redactor};
use crate::report::{html, markdown, read, text};
use crate::samplers::machine;
use crate::secrets;

/// A slip on the command line must not cost anyone these.
const NEVER_REPLACED: [&str; 9] = ["py", "ipynb", "sh", "pt", "pth", "ckpt", "safetensors", "bin", "h5"];

fn is_stdout(path: &Path) -> bool {
    path.as_os_str() == "-"
}

impl Output {
    fn paths(&self) -> impl Iterator<Item = (&'static str, &PathBuf)> {
        let forms = [("--json", &self.json), ("--markdown", &self.markdown), ("--html", &self.html)];
        forms.into_iter().filter_map(|(flag, path)| Some((flag, path.as_ref()?)))
    }

    /// Before the run, so that a wrong path wastes none of it. No form may replace one of `inputs`.
    /// `more` are further files to be written, each by its flag.
    pub fn check(&self, inputs: &[&Path], more: &[(&'static str, Option<&PathBuf>)]) -> Result<()> {
        let mut seen: Vec<PathBuf> = Vec::new();
        let more = Vec::from_iter(more.iter().filter_map(|&(flag, path)| Some((flag, path?))));
        more.iter().find(|(_, path)| is_stdout(path)).map_or(Ok(()), |(flag, _)| bail!("{flag} needs a file name"))?;
        for (flag, path) in self.paths().chain(more) {
            let (real, shown) = (resolve(path), format!("{flag} {}", path.display()));
            ensure!(!seen.contains(&real), "{shown}: another output goes there too; give each its own place");
            if !is_stdout(path) {
                let is_kind = |kind: &&str| real.extension().is_some_and(|found| found.eq_ignore_ascii_case(kind));
                let is_kept = NEVER_REPLACED.iter().any(is_kind) || inputs.iter().any(|input| resolve(input) == real);
                ensure!(!(real.exists() && is_kept), "{shown} would replace that file; give another name");
                let names_folder = real.is_dir() || path.to_string_lossy().ends_with(std::path::is_separator);
                ensure!(!names_folder, "{shown} is a folder; give a file name");
                if let Some(why) = beside(&real).err().filter(|_| !is_special(&real)).map(|error| error.kind()) {
                    let why = if why == ErrorKind::NotFound { "its folder does not exist" } else { &why.to_string() };
                    bail!("{shown} cannot be written ({why}); give another path");
                }
            }
            seen.push(real);
        }
        Ok(())
    }

    pub fn redactor(&self, command: &[String]) -> Redactor {
        let home = std::env::home_dir().map(|home| home.to_string_lossy().trim_end_matches(['/', '\\']).to_owned());
        let identity = (!self.no_redact).then(|| Identity::new(home, machine::private_names()));
        Redactor::new(identity, command, secrets::environment())
    }

    /// A finished report is only ever replaced by a finished one, so a partial one goes beside it.
    pub fn for_partial_report(&self) -> Output {
        let mut output = self.clone();
        for path in [&mut output.json, &mut output.markdown, &mut output.html].into_iter().flatten() {
            if !is_stdout(path) && may_be_finished(path) {
                let mut name = path.file_stem().unwrap_or_default().to_owned();
                name.push(".partial");
                let beside = path.with_file_name(name).with_added_extension(path.extension().unwrap_or_default());
                let (kept, new) = (path.display(), beside.display());
                let _ = writeln!(std::io::stderr(), "This report is partial, so it goes to {new}, and {kept} stays.");
                *path = beside;
            }
        }
        output
    }

    /// A form that cannot be written does not stop the others.
    pub fn write(&self, json: &impl Serialize, document: &Document, charts: &str) -> Result<()> {
        let mut outcomes = Vec::new();
        for (flag, path) in self.paths() {
            let content = match flag {
                "--json" => ascii_json(json)?,
                "--markdown" => markdown::render(document),
                _ => html::render(document, charts),
            };
            outcomes.push(if is_stdout(path) { print(&content) } else { replace(path, &content) });
        }
        if !self.paths().any(|(_, path)| is_stdout(path)) {
            outcomes.push(print(&text::render(document, console::colors_enabled())));
        }
        outcomes.into_iter().collect()
    }
}

/// Only the JSON form says whether it is.
fn may_be_finished(path: &Path) -> bool {
    let has_content = path.metadata().is_ok_and(|found| found.is_file() && found.len() > 0);
    has_content && !read::open_run(path).is_ok_and(|report| report.is_partial())
}

/// With everything else escaped, no code page between here and the reader can change it.
fn ascii_json(value: &impl Serialize) -> Result<String> {
    let mut ascii = String::new();
    for letter in serde_json::to_string_pretty(value)?.chars() {
        match letter.is_ascii() {
            true => ascii.push(letter),
            false => ascii.extend(letter.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}"))),
        }
    }
    Ok(ascii + "\n")
}

/// A reader that has gone, as with `| head`, is no error.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error).context("cannot write to stdout"),
        _ => Ok(()),
    }
}

/// Through links, so that replacing the file keeps them.
fn resolve(path: &Path) -> PathBuf {
    path.canonicalize().or_else(|_| std::path::absolute(path)).unwrap_or_else(|_| path.to_owned())
}

/// A device or a pipe, which is written to and not replaced.
fn is_special(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| !found.is_file())
}

fn beside(path: &Path) -> std::io::Result<tempfile::NamedTempFile> {
    // Not tempfile's own way of opening, which would leave the report readable by its owner alone.
    let create = |path: &Path| std::fs::File::create_new(path);
    tempfile::Builder::new().prefix(".stallcheck-").make_in(path.parent().unwrap_or(path), create)
}

/// The old file stays whole until the new one is.
pub fn replace(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let (real, content) = (resolve(path), content.as_ref());
    let write = || -> std::io::Result<()> {
        if is_special(path) {
            return std::fs::write(path, content);
        }
        let mut file = beside(&real)?;
        file.as_file_mut().write_all(content)?;
        if let Ok(old) = real.metadata() {
            file.as_file().set_permissions(old.permissions())?;
        }
        file.as_file().sync_all()?;
        Ok(file.persist(&real).map(drop)?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
