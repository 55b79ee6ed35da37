//! `--cold`: when to evict the data, and making sure that what was measured had been evicted.

use super::session::{Command, Session};
use super::stop::Stop;
use crate::diagnosis::estimate::ratio;
use crate::recording::{Recording, Role};

/// A data set that takes longer than this to evict is too large to be cached again by the next round.
const QUICK_EVICTION: f64 = 1.0;

pub struct Cold {
    evicts_again: bool,
}

impl Cold {
    pub fn new(wanted: bool) -> Cold {
        Cold { evicts_again: wanted }
    }

    /// Before a block of full steps. False if it did not try.
    pub fn evict(&mut self, session: &mut Session) -> Result<bool, Stop> {
        if !self.evicts_again {
            return Ok(false);
        }
        // Workers that are reading would put pages back before the eviction is confirmed.
        session.let_workers_rest()?;
        let began = session.now();
        let error = session.command(Command::Evict { opens_per_epoch: opens_per_epoch(&session.recording) })?;
        self.evicts_again = error.is_none() && session.now() - began < QUICK_EVICTION;
        session.recording.cold.get_or_insert(error.map_or(Ok(()), Err));
        Ok(true)
    }

    /// If the loader has gone on to files that were still cached, the last `windows` do not count.
    pub fn withdraw_if_cached(&mut self, session: &mut Session, windows: usize) -> Result<bool, Stop> {
        if missed_file(session)?.is_none() {
            return Ok(false);
        }
        for record in &mut session.recording.ranks {
            record.windows.iter_mut().rev().take(windows).for_each(|window| window.role = Role::WarmUp);
        }
        (session.recording.cold, self.evicts_again) = (None, true);
        Ok(true)
    }

    /// At the end, when it is too late to measure again.
    pub fn confirm(&self, session: &mut Session) -> Result<(), Stop> {
        if let Some(file) = missed_file(session)? {
            let reason = format!("late in the run the loader went on to files that were not evicted, such as {file}");
            session.recording.cold = Some(Err(reason));
        }
        Ok(())
    }
}

fn missed_file(session: &mut Session) -> Result<Option<String>, Stop> {
    if session.recording.cold == Some(Ok(())) { session.command(Command::CheckEviction) } else { Ok(None) }
}

/// Of all ranks together.
fn opens_per_epoch(recording: &Recording) -> Option<f64> {
    let record = recording.ranks.first()?;
    let work = record.windows.iter().flat_map(|window| &window.work);
    let opens = ratio(work.clone().map(|work| work.files_opened as f64).sum(), work.map(|work| work.batches).sum())?;
    Some(opens * record.facts.loader.batches_per_epoch? as f64 * recording.ranks.len() as f64)
}
