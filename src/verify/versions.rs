//! The two versions that `stallcheck verify` compares: from a commit, a patch or another command.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail, ensure};
use diffy::patch_set::{FileOperation, ParseOptions, PatchSet};

use super::Version;

type Files = BTreeMap<PathBuf, Vec<u8>>;

const OTHER_WAYS: &str = "--patch FILE or --before 'COMMAND'";
/// Only Python is shown another version of a file, and a shell reads these itself.
const LAUNCHERS: [&str; 6] = ["sh", "bash", "sbatch", "bat", "cmd", "ps1"];

fn git(arguments: &[&str], folder: &Path) -> Result<Vec<u8>> {
    let mut git = Command::new("git");
    // Or `git diff` would write to the index.
    git.args(["-c", "diff.autoRefreshIndex=false"]).args(arguments).env("GIT_OPTIONAL_LOCKS", "0");
    let done = git.current_dir(folder).stdin(Stdio::null()).output();
    let done = done.with_context(|| format!("cannot run git; install it, or use {OTHER_WAYS}"))?;
    ensure!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr).lines().next().unwrap_or("git failed"));
    Ok(done.stdout)
}

/// The files as they were at that commit, where they differ from the working tree.
pub fn at_commit(revision: &str, command: &[OsString]) -> Result<Files> {
    let text = |output: Vec<u8>| String::from_utf8_lossy(&output).trim_end_matches(['\n', '\r']).to_owned();
    let root = git(&["rev-parse", "--show-toplevel"], Path::new("."))
        .with_context(|| format!("no git repository holds the earlier version here; use {OTHER_WAYS}"))?;
    let root = PathBuf::from(text(root));
    let commit =
        git(&["rev-parse", "--verify", "--quiet", "--end-of-options", &format!("{revision}^{{commit}}")], &root)
            .map_err(|_| {
                anyhow!("this repository has no commit {revision}; commit the earlier version, or name it with --base")
            })?;
    let commit = text(commit);
    let listed =
        ["diff", "--name-only", "-z", "--no-renames", "--ignore-submodules", "--diff-filter=MD", &commit, "--"];
    let mut files = Files::new();
    for name in text(git(&listed, &root)?).split_terminator('\0') {
        let (path, earlier) = (root.join(name), git(&["cat-file", "--filters", &format!("{commit}:{name}")], &root)?);
        if !path.is_symlink() && fs::read(&path).ok().as_ref() != Some(&earlier) {
            files.insert(path, earlier);
        }
    }
    let is_new = |word: &&OsString| {
        let path = Path::new(word);
        let is_script = path.extension().is_some_and(|kind| kind == "py" || kind == "ipynb") && path.is_file();
        let is_inside =
            path.canonicalize().ok().zip(root.canonicalize().ok()).is_some_and(|(path, root)| path.starts_with(root));
        let name = format!("{commit}:./{}", crate::edit::patch::relative(path));
        is_script && is_inside && git(&["cat-file", "-e", &name], Path::new(".")).is_err()
    };
    if let Some(script) = command.iter().find(is_new) {
        bail!("{} is not in {revision}, so it has no earlier version there; use {OTHER_WAYS}", script.display());
    }
    ensure!(!files.is_empty(), "no file differs from {revision}; if the edit is committed, add --base {revision}~1");
    check_launcher(&files, command).map(|()| files)
}

/// The files as this patch would leave them.
pub fn with_patch(file: &Path, command: &[OsString]) -> Result<Files> {
    let shown = file.display();
    let bytes = fs::read(file).with_context(|| format!("cannot read {shown}"))?;
    // PowerShell's `>` writes UTF-16. With no mark, the bytes are those of the files, in whatever encoding.
    let marked = encoding_rs::Encoding::for_bom(&bytes).map(|(encoding, _)| encoding.decode(&bytes).0.into_owned());
    let mut patch = with_plain_newlines(marked.as_ref().map_or(&bytes, |text| text.as_bytes()));
    patch.extend((!patch.ends_with(b"\n")).then_some(b'\n'));
    let mut files = Files::new();
    for part in PatchSet::parse_bytes(&patch, ParseOptions::unidiff()) {
        let part = part.map_err(|error| anyhow!("{shown} is not a unified diff ({error}); make one with git diff"))?;
        let (source, target) = match part.operation() {
            FileOperation::Create(name) => (None, path_of(name)),
            FileOperation::Modify { original, modified } => {
                let source = [modified, original].map(|name| path_of(name)).into_iter().find(|path| path.is_file());
                (Some(source.clone().unwrap_or_else(|| path_of(original))), source.unwrap_or_default())
            }
            _ => continue,
        };
        let name = source.as_ref().unwrap_or(&target).display().to_string();
        let target = std::path::absolute(&target).unwrap_or(target);
        let present = match (files.get(&target), &source) {
            (Some(patched), _) => patched.clone(),
            (_, Some(path)) => {
                fs::read(path).with_context(|| format!("{shown} changes {name}, which is not in this folder"))?
            }
            _ => Vec::new(),
        };
        let (present, hunks) = (with_plain_newlines(&present), part.patch().as_text().context("a binary patch")?);
        let patched = diffy::apply_bytes(&present, hunks).map_err(|error| {
            let is_applied = diffy::apply_bytes(&present, &hunks.reverse()).is_ok();
            let remedy = if is_applied { "it seems to be applied already, so undo it first" } else { "make it anew" };
            anyhow!("{shown} does not apply to {name} ({error}); {remedy}")
        })?;
        files.extend((patched != present).then_some((target, patched)));
    }
    ensure!(!files.is_empty(), "{shown} changes no file; make a unified diff, as git diff does");
    check_launcher(&files, command).map(|()| files)
}

fn with_plain_newlines(text: &[u8]) -> Vec<u8> {
    let is_carriage_return = |at: usize| text[at..].starts_with(b"\r\n");
    (0..text.len()).filter(|&at| !is_carriage_return(at)).map(|at| text[at]).collect()
}

/// With or without git's `a/` and `b/`, and from this folder or the repository's.
fn path_of(name: &[u8]) -> PathBuf {
    let name = String::from_utf8_lossy(name);
    let plain = PathBuf::from(name.strip_prefix("a/").or(name.strip_prefix("b/")).unwrap_or(&name));
    let root = git(&["rev-parse", "--show-cdup"], Path::new(".")).unwrap_or_default();
    let choices = [plain.clone(), PathBuf::from(&*name), Path::new(String::from_utf8_lossy(&root).trim()).join(&plain)];
    choices.into_iter().find(|path| path.is_file()).unwrap_or(plain)
}

fn check_launcher(files: &Files, command: &[OsString]) -> Result<()> {
    let is_launcher = |path: &&Path| {
        path.extension().is_some_and(|kind| LAUNCHERS.iter().any(|each| kind.eq_ignore_ascii_case(each)))
    };
    for word in command.iter().map(Path::new).filter(is_launcher) {
        ensure!(
            !files.keys().any(|path| path.canonicalize().is_ok_and(|path| Some(path) == word.canonicalize().ok())),
            "the edit is in {}, which a shell reads as it is on the disk; give its python line to --before, and the new \
             one after --",
            word.display()
        );
    }
    Ok(())
}

/// A command as it is typed, with any `NAME=value` before it.
pub fn of_command(line: &str) -> Result<Version> {
    // A backslash separates folders there, and escapes nothing.
    let escaped = if cfg!(windows) { line.replace('\\', "\\\\") } else { line.to_owned() };
    let words = shlex::split(&escaped).context("--before has a quote that is not closed")?;
    let version = with_variables(&Vec::from_iter(words.into_iter().map(OsString::from)));
    ensure!(!version.command.is_empty(), "--before needs a command, such as --before 'python train.py --workers 0'");
    Ok(version)
}

pub fn with_variables(words: &[OsString]) -> Version {
    let assignment = |word: &OsString| {
        let (name, value) = word.to_str()?.split_once('=')?;
        let is_name = !name.is_empty() && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        is_name.then(|| (name.to_owned(), value.to_owned()))
    };
    let variables = Vec::from_iter(words.iter().map_while(assignment));
    Version {
        command: words[variables.len()..].to_vec(),
        variables: variables.into_iter().collect(),
        ..Version::default()
    }
}
