//! A plan's files as a unified diff, and their writing for `--apply`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use diffy::{DiffOptions, PatchFormatter};

use super::plan::Patched;
use crate::secrets::Secrets;

/// Also of a file that does not exist yet.
fn real(path: &Path) -> io::Result<PathBuf> {
    path.canonicalize()
        .or_else(|_| Ok(path.parent().unwrap_or(path).canonicalize()?.join(path.file_name().unwrap_or_default())))
}

/// From the working folder, with forward slashes on every system.
pub fn relative(path: &Path) -> String {
    let [path, here] = [path, Path::new(".")].map(|path| real(path).unwrap_or_else(|_| path.to_owned()));
    let shared = path.components().zip(here.components()).take_while(|(a, b)| a == b).count();
    let down = path.components().skip(shared).map(|part| part.as_os_str().to_string_lossy());
    Vec::from_iter(here.components().skip(shared).map(|_| "..".into()).chain(down)).join("/")
}

pub fn diff(files: &BTreeMap<PathBuf, Patched>) -> Vec<u8> {
    let secrets = Secrets::given();
    let of_file = |(path, patched): (&PathBuf, &Patched)| {
        let with_context = |lines| {
            let (name, mut options, mut text) = (relative(path), DiffOptions::new(), Vec::new());
            options.set_context_len(lines);
            let source = patched.original.as_ref().map_or("/dev/null".into(), |_| format!("a/{name}"));
            options.set_original_filename(source).set_modified_filename(format!("b/{name}"));
            let patch = options.create_patch_bytes(patched.original.as_deref().unwrap_or_default(), &patched.content);
            let formatter = PatchFormatter::new().suppress_blank_empty(false);
            formatter.write_patch_into(&patch, &mut text).expect("a vector takes any bytes");
            text
        };
        // A report can show neither a secret nor Latin-1, so such a line nearby is kept out where that can be done.
        let can_be_shown = |text: &Vec<u8>| str::from_utf8(text).is_ok_and(|text| secrets.hide_in_patch(text) == text);
        Some(with_context(3)).filter(can_be_shown).unwrap_or_else(|| with_context(1))
    };
    files.iter().flat_map(of_file).collect()
}

/// The part of a diff that a reader needs, and the names of the files that the rest creates.
pub fn without_new_files(diff: &str) -> (String, Vec<String>) {
    let (mut edits, mut new_files, mut is_new) = (String::new(), Vec::new(), false);
    for line in diff.split_inclusive('\n') {
        is_new = line == "--- /dev/null\n" || (is_new && !line.starts_with("--- "));
        match line.strip_prefix("+++ b/") {
            _ if !is_new => edits.push_str(line),
            name => new_files.extend(name.map(|name| name.trim_end().to_owned())),
        }
    }
    (edits, new_files)
}

/// The files that lie neither in the working folder nor in that of a script which the command names.
pub fn outside_project(files: &BTreeMap<PathBuf, Patched>, command: &[OsString]) -> Vec<String> {
    let is_script = |word: &&Path| {
        word.extension()
            .is_some_and(|kind| ["py", "ipynb", "sh"].iter().any(|script| kind.eq_ignore_ascii_case(script)))
    };
    let scripts = command.iter().map(Path::new).filter(is_script).filter_map(|script| script.canonicalize().ok());
    let folders = scripts.filter_map(|script| Some(script.parent()?.to_owned())).chain(Path::new(".").canonicalize());
    let folders = Vec::from_iter(folders);
    let is_inside = |path: &Path| real(path).is_ok_and(|real| folders.iter().any(|folder| real.starts_with(folder)));
    files.keys().filter(|path| !is_inside(path)).map(|path| relative(path)).collect()
}

/// In place, so that the file keeps its owner, its rights and its hard links. A copy of it lies beside it meanwhile.
pub fn overwrite(path: &Path, content: &[u8]) -> Result<()> {
    let write = |content: &[u8]| -> io::Result<()> {
        let mut file = File::options().write(true).open(path)?;
        file.write_all(content)?;
        file.set_len(content.len() as u64)?;
        file.sync_all()
    };
    let attempt = || -> Result<()> {
        if !path.exists() {
            return Ok(File::create_new(path)?.write_all(content).inspect_err(|_| drop(fs::remove_file(path)))?);
        }
        let (original, name) = (fs::read(path)?, path.file_name().unwrap_or_default());
        let mut backup =
            tempfile::Builder::new().prefix(name).suffix(".orig").tempfile_in(path.parent().unwrap_or(path))?;
        backup.write_all(&original)?;
        backup.as_file().sync_all()?;
        let Err(error) = write(content) else { return Ok(()) };
        if fs::read(path).is_ok_and(|now| now == original) || write(&original).is_ok() {
            return Err(error.into());
        }
        bail!("{error}; its earlier content is in {}", backup.keep()?.1.display())
    };
    attempt().with_context(|| format!("cannot write {}", relative(path)))
}

/// All of the files or none. `replace` gives one file its new content, or leaves it as it was.
pub fn apply(files: &BTreeMap<PathBuf, Patched>, replace: impl Fn(&Path, &[u8]) -> Result<()>) -> Result<()> {
    for (path, patched) in files {
        let name = relative(path);
        let now = path.exists().then(|| fs::read(path)).transpose().with_context(|| format!("cannot read {name}"))?;
        ensure!(now == patched.original, "{name} has changed since it was measured; run the same command again");
        ensure!(
            now.is_none() || File::options().write(true).open(path).is_ok(),
            "{name} is read-only; make it writable"
        );
    }
    for (done, (path, patched)) in files.iter().enumerate() {
        if let Err(error) = replace(path, &patched.content) {
            for (path, patched) in files.iter().take(done) {
                patched
                    .original
                    .as_ref()
                    .map_or_else(|| Ok(fs::remove_file(path)?), |original| replace(path, original))
                    .with_context(|| format!("{error:#}, and {} stays patched", relative(path)))?;
            }
            return Err(error);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn two_files(folder: &Path) -> BTreeMap<PathBuf, Patched> {
        let file = |name| {
            fs::write(folder.join(name), "old\n").unwrap();
            (folder.join(name), Patched { original: Some(b"old\n".into()), content: b"new\n".into() })
        };
        ["a.py", "b.py"].map(file).into()
    }

    fn contents(files: &BTreeMap<PathBuf, Patched>) -> Vec<String> {
        files.keys().map(|path| fs::read_to_string(path).unwrap()).collect()
    }

    #[test]
    fn one_file_that_has_changed_keeps_all_from_being_written() {
        let folder = tempfile::tempdir().unwrap();
        let files = two_files(folder.path());
        fs::write(folder.path().join("b.py"), "edited meanwhile\n").unwrap();
        let error = apply(&files, |path, content| Ok(fs::write(path, content)?)).unwrap_err();
        assert!(error.to_string().contains("b.py has changed"));
        assert_eq!(contents(&files), ["old\n", "edited meanwhile\n"]);
    }

    #[cfg(unix)]
    #[test]
    fn a_patched_file_keeps_its_owner_and_its_hard_links() {
        use std::os::unix::fs::{MetadataExt, chown};
        let folder = tempfile::tempdir().unwrap();
        let (files, file, link) = (two_files(folder.path()), folder.path().join("a.py"), folder.path().join("link"));
        fs::hard_link(&file, &link).unwrap();
        // Only root may.
        let _ = chown(&file, Some(4321), Some(4321));
        let owner = || file.metadata().map(|found| (found.uid(), found.gid())).unwrap();
        let before = owner();
        apply(&files, overwrite).unwrap();
        assert_eq!((owner(), fs::read_to_string(link).unwrap()), (before, "new\n".into()));
        assert_eq!(folder.path().read_dir().unwrap().count(), 3);
    }

    #[test]
    fn a_file_is_outside_the_project_unless_the_script_lies_beside_or_above_it() {
        let folder = tempfile::tempdir().unwrap();
        let files = two_files(folder.path());
        assert_eq!(outside_project(&files, &["python".into(), "train.py".into()]).len(), 2);
        assert!(outside_project(&files, &["python".into(), folder.path().join("a.py").into()]).is_empty());
    }

    #[test]
    fn a_write_that_fails_takes_the_earlier_ones_back() {
        let folder = tempfile::tempdir().unwrap();
        let files = two_files(folder.path());
        let outcome = apply(&files, |path, content| {
            ensure!(!path.ends_with("b.py"), "disk full");
            Ok(fs::write(path, content)?)
        });
        assert_eq!(outcome.unwrap_err().to_string(), "disk full");
        assert_eq!(contents(&files), ["old\n", "old\n"]);
    }
}
