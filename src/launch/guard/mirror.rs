//! Where the probe's `guard/overlay.py` keeps diverted files: under their absolute paths, with `C:` as `C_`.

use std::path::{Component, Path, PathBuf};

/// In the private folder.
pub const FOLDER: &str = "tree";

pub struct Mirror(PathBuf);

impl Mirror {
    pub fn inside(private_folder: &Path) -> Mirror {
        Mirror(private_folder.join(FOLDER))
    }

    /// The file that the script gets when it opens this path.
    pub fn locate(&self, path: &Path) -> PathBuf {
        let mut diverted = self.0.clone();
        for component in path.components() {
            match component {
                Component::Prefix(drive) => diverted.push(drive.as_os_str().to_string_lossy().replace(':', "_")),
                Component::RootDir => {}
                name => diverted.push(name),
            }
        }
        if diverted.is_file() { diverted } else { path.to_owned() }
    }

    pub fn as_the_script_sees(&self, path: &Path) -> PathBuf {
        match path.strip_prefix(&self.0) {
            Ok(rest) if cfg!(windows) => rest.to_string_lossy().replacen('_', ":", 1).into(),
            Ok(rest) => Path::new("/").join(rest),
            Err(_) => path.to_owned(),
        }
    }
}
