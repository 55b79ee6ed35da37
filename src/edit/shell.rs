//! A command as the user's shell wants it typed.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Shell {
    #[default]
    Posix,
    Cmd,
    PowerShell,
}

impl Shell {
    /// The nearest among this process's ancestors.
    pub fn of_user() -> Shell {
        let usual = if cfg!(windows) { Shell::Cmd } else { Shell::Posix };
        let Ok(mut system) = System::new() else { return usual };
        system.refresh_processes_specifics(ProcessesToUpdate::All, false, ProcessRefreshKind::nothing());
        let this = sysinfo::get_current_pid().ok().and_then(|pid| system.process(pid));
        // Windows reuses ids, so the line of parents can be a circle.
        let ancestors = std::iter::successors(this, |process| system.process(process.parent()?)).take(8);
        let known = |name: String| match name.trim_end_matches(".exe") {
            "powershell" | "pwsh" => Some(Shell::PowerShell),
            "cmd" => Some(Shell::Cmd),
            "bash" | "zsh" | "sh" | "fish" => Some(Shell::Posix),
            _ => None,
        };
        let found = ancestors.filter_map(|process| known(process.name().to_string_lossy().to_lowercase())).next();
        found.unwrap_or(usual)
    }

    pub fn line(self, variables: &BTreeMap<String, String>, command: &[String]) -> String {
        let set = |(name, value): (&String, &String)| match self {
            Shell::Posix => format!("{name}={} ", self.quote(value)),
            Shell::Cmd => format!("set \"{name}={value}\" && "),
            Shell::PowerShell => format!("$env:{name}='{}'; ", value.replace('\'', "''")),
        };
        let words = Vec::from_iter(command.iter().map(|word| self.quote(word))).join(" ");
        let call = if self == Shell::PowerShell && words.starts_with('\'') { "& " } else { "" };
        variables.iter().map(set).collect::<String>() + call + &words
    }

    fn quote(self, word: &str) -> String {
        let only = |more: &str| {
            !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./:=+".contains(c) || more.contains(c))
        };
        // PowerShell splits `-lr=0.1` at its dot.
        let splits = word.starts_with('-') && !word.starts_with("--") && word.contains(['.', ':']);
        match self {
            // shlex would quote each `=`, which matters only before the program's name.
            Shell::Posix if only(",") && !word.starts_with('=') => word.into(),
            Shell::Posix => shlex::try_quote(word).unwrap_or_default().into(),
            Shell::Cmd if only("\\") => word.into(),
            Shell::Cmd => {
                let closing = "\\".repeat(word.len() - word.trim_end_matches('\\').len());
                format!("\"{}{closing}\"", word.replace('"', "\"\"").replace('%', "\"^%\""))
            }
            Shell::PowerShell if only("\\") && !splits => word.into(),
            Shell::PowerShell => format!("'{}'", word.replace('\'', "''")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_shell_gets_its_own_quoting() {
        let variables = BTreeMap::from([("JOBS".to_owned(), "4".to_owned())]);
        let command = [r"C:\My Env\python", "a.b=1", "it's 5%", "", r"out dir\"].map(String::from);
        assert_eq!(
            Shell::Cmd.line(&variables, &command),
            r#"set "JOBS=4" && "C:\My Env\python" a.b=1 "it's 5"^%"" "" "out dir\\""#
        );
        assert_eq!(
            Shell::PowerShell.line(&variables, &command),
            r"$env:JOBS='4'; & 'C:\My Env\python' a.b=1 'it''s 5%' '' 'out dir\'"
        );
        let read_back = shlex::split(&Shell::Posix.line(&variables, &command)).unwrap();
        assert_eq!(read_back, [&["JOBS=4".to_owned()], &command[..]].concat());
    }
}
