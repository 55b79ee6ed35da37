//! Makes the writable places that are missing, and removes those that the run left empty.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use super::{Place, PlaceKind};

#[derive(Default)]
pub struct Placeholders {
    /// Parents first.
    made: Vec<PathBuf>,
    /// With a shared lock on each, so that another run does not remove a folder that this one was granted.
    in_use: Vec<File>,
}

impl Placeholders {
    pub fn make(places: &[Place]) -> Placeholders {
        let mut placeholders = Placeholders::default();
        for place in places {
            let path = Path::new(&place.path);
            let missing: Vec<&Path> = path.ancestors().take_while(|step| step.symlink_metadata().is_err()).collect();
            for &step in missing.iter().rev() {
                let is_file = step == path && place.kind == PlaceKind::Allowed && names_a_file(path);
                let made = if is_file { File::create_new(step).map(drop) } else { fs::create_dir(step) };
                // Where that fails, the script's writes are diverted.
                placeholders.made.extend(made.ok().map(|()| step.to_owned()));
            }
            let folder = path.is_dir().then(|| File::open(path).ok()).flatten();
            placeholders.in_use.extend(folder.filter(|folder| folder.try_lock_shared().is_ok()));
        }
        placeholders
    }
}

fn names_a_file(path: &Path) -> bool {
    path.extension().is_some() && !path.to_string_lossy().ends_with(std::path::is_separator)
}

impl Drop for Placeholders {
    fn drop(&mut self) {
        self.in_use.clear();
        for path in self.made.iter().rev() {
            let is_in_use = File::open(path).is_ok_and(|it| matches!(it.try_lock(), Err(fs::TryLockError::WouldBlock)));
            let _ = match path.symlink_metadata() {
                Ok(found) if found.is_dir() && !is_in_use => fs::remove_dir(path),
                Ok(found) if found.is_file() && found.len() == 0 => fs::remove_file(path),
                _ => Ok(()),
            };
        }
    }
}
