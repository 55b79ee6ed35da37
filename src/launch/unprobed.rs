//! Finds Python processes that run without the probe, and so without the write guard.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::time::{Duration, Instant};

use crate::samplers::processes::{Processes, command_of};

/// Python says hello within milliseconds, unless its own files are on a slow share.
const TIME_TO_SAY_HELLO: Duration = Duration::from_secs(3);

pub fn is_python(command: &[String]) -> bool {
    let name = command.first().and_then(|program| Path::new(program).file_name()?.to_str()).unwrap_or_default();
    let name = name.to_lowercase();
    let version = name.trim_end_matches(".exe").strip_prefix("python");
    version.is_some_and(|version| version.chars().all(|c| c.is_ascii_digit() || ".tw".contains(c)))
}

/// The interpreter option, if any, with which Python skips `sitecustomize` on the way to a script or module.
pub fn isolating_flag(command: &[String]) -> Option<String> {
    let mut words = command.iter().skip(1).filter(|_| is_python(command));
    let mut found = None;
    while let Some(options) = words.next().and_then(|word| word.strip_prefix('-')) {
        for (position, letter) in options.char_indices().take_while(|_| !options.starts_with('-')) {
            match letter {
                'I' | 'E' | 'S' => found = Some(format!("-{letter}")),
                // Tools such as uv ask Python about itself this way.
                'c' => return None,
                'm' => return found,
                'W' | 'X' => {
                    if position + 1 == options.len() {
                        words.next();
                    }
                    break;
                }
                _ => {}
            }
        }
    }
    found
}

#[derive(Default)]
pub struct Lookout {
    first_seen: HashMap<u32, Instant>,
}

impl Lookout {
    /// The command line of a Python under `root` that runs without the probe.
    pub fn find(&mut self, root: u32, probed: &HashSet<u32>) -> Option<String> {
        let processes = Processes::with_commands();
        processes.tree(root).into_iter().find_map(|process| {
            let (pid, command) = (process.pid().as_u32(), command_of(process));
            let parent = process.parent().and_then(|parent| processes.living(parent.as_u32()));
            let is_fork = parent.is_some_and(|parent| parent.cmd() == process.cmd());
            // On Windows a virtual environment's python.exe only starts the real one.
            let leads_to_probe = processes.tree(pid).iter().any(|below| probed.contains(&below.pid().as_u32()));
            if !is_python(&command) || is_fork || leads_to_probe {
                return None;
            }
            let silent_for = self.first_seen.entry(pid).or_insert_with(Instant::now).elapsed();
            (isolating_flag(&command).is_some() || silent_for > TIME_TO_SAY_HELLO).then(|| command.join(" "))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::isolating_flag;

    #[test]
    fn only_the_interpreters_own_options_count() {
        let flag = |line: &str| isolating_flag(&line.split(' ').map(String::from).collect::<Vec<_>>());
        assert_eq!(flag("/usr/bin/python3.11 -uI train.py").as_deref(), Some("-I"));
        assert_eq!(flag("python -X dev -E -m train").as_deref(), Some("-E"));
        assert_eq!(flag("python train.py -I"), None);
        assert_eq!(flag("python -Wignore::ImportWarning -m train -S"), None);
        assert_eq!(flag("python -I -c print()"), None);
        assert_eq!(flag("torchrun -I train.py"), None);
    }
}
