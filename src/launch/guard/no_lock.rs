//! Only Linux lets a process give up the right to write.

use super::Place;

pub fn is_available() -> bool {
    false
}

pub fn take(_places: &[Place]) -> anyhow::Result<()> {
    anyhow::bail!("this system has none")
}
