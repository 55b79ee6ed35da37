//! Turns what the user typed into a command that can be started.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use serde::Deserialize;

use super::guard::Guard;
use super::probe::Probe;
use super::unprobed;

/// The active environment's Python, else the first on the PATH.
pub fn python() -> Result<PathBuf> {
    let active = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(std::env::var_os).map(PathBuf::from);
    let folders = active.flat_map(|root| [root.join("bin"), root.join("Scripts"), root]);
    let in_environment = folders.filter_map(|folder| which::which(folder.join("python")).ok());
    let on_path = ["python", "python3", "py"].into_iter().filter_map(|name| which::which(name).ok());
    let mut found = in_environment.chain(on_path);
    found
        .next()
        .context("no Python was found; install Python, then PyTorch with: python -m pip install torch torchvision")
}

/// Whether a shell would not start this shell script by its name alone.
pub fn needs_bash(path: &Path) -> bool {
    path.is_file() && (path.parent() == Some(Path::new("")) || which::which(path).is_err())
}

pub struct Resolved {
    pub command: Vec<OsString>,
    /// For a launch script, the line in it that trains.
    pub training_line: Option<String>,
}

/// What `check_launcher.py` has found.
#[derive(Deserialize)]
struct Checked {
    refusal: Option<String>,
    /// The launcher with its folders and log files diverted, if it has any.
    command: Option<Vec<String>>,
    training_line: Option<String>,
}

/// The way around a launcher that cannot run under the write guard.
pub fn without_launcher(training_line: &str) -> String {
    format!(
        "do the launcher's other steps yourself, set its variables, and give stallcheck this in its place: {training_line}"
    )
}

/// Expands `train.py` and `notebook.ipynb`, and refuses what cannot work.
pub fn resolve(typed: &[OsString], probe: &Probe, guard: &Guard) -> Result<Resolved> {
    let (first, rest) = typed.split_first().context("no command was given")?;
    let path = Path::new(first);
    let extension = path.extension().map(OsStr::to_ascii_lowercase).unwrap_or_default();
    let start: Vec<OsString> = if extension == "py" || extension == "ipynb" {
        if !path.is_file() {
            bail!("there is no file {}; check the name and the current folder", path.display());
        }
        let runner = (extension == "ipynb").then(|| probe.script("notebook.py").into());
        [python()?.into()].into_iter().chain(runner).chain([first.clone()]).collect()
    } else if extension == "sh" && needs_bash(path) {
        vec!["bash".into(), first.clone()]
    } else if path.is_dir() && which::which(path).is_err() {
        bail!("{0} is a folder; for a folder of images use: stallcheck run --data {0}", path.display());
    } else {
        // As in cmd.exe, which looks in the working folder first.
        let here = cfg!(windows).then(|| which::which(Path::new(".").join(path)).ok()).flatten();
        let found = here.or_else(|| which::which(path).ok()).with_context(|| {
            format!("cannot run {}: no such program was found; is its environment active?", path.display())
        })?;
        vec![found.into()]
    };
    let command = [&start, rest].concat();
    let words: Vec<String> = command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    if let Some(flag) = unprobed::isolating_flag(&words) {
        bail!("python {flag} keeps stallcheck's probe out, so nothing would be measured or guarded; leave {flag} out");
    }
    match unprobed::is_python(&words) {
        true => Ok(Resolved { command, training_line: None }),
        false => check_launcher(command, probe, guard),
    }
}

/// Refuses a launch script with a line that nothing here could keep from doing harm.
fn check_launcher(command: Vec<OsString>, probe: &Probe, guard: &Guard) -> Result<Resolved> {
    let check = |python| {
        let mut check = Command::new(python);
        check.arg("-S").arg(probe.script("check_launcher.py")).args(&command);
        check.envs(probe.environment.iter().cloned()).stdin(Stdio::null()).output().ok()
    };
    match python().ok().and_then(check).and_then(|checked| serde_json::from_slice(&checked.stdout).ok()) {
        Some(Checked { refusal: Some(refusal), training_line, .. }) => {
            let instead = training_line.map(|line| format!("\nOr {}", without_launcher(&line))).unwrap_or_default();
            bail!("the launcher was not started. {refusal}{instead}")
        }
        Some(Checked { command: diverted, training_line, .. }) => {
            let command = diverted.map_or(command, |words| words.into_iter().map(OsString::from).collect());
            Ok(Resolved { command, training_line })
        }
        None if !guard.locked => bail!(
            "{} may change your files, and checking it needs a Python 3.9 or later on the PATH; activate the \
             environment that you train in",
            Path::new(&command[0]).display()
        ),
        None => Ok(Resolved { command, training_line: None }),
    }
}
