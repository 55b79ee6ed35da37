//! How a long run changed over time.

use super::*;
use crate::diagnosis::evidence::soak::{Coincidence, NewPace, Soak};

impl Wording<'_> {
    pub(super) fn soak(&self, soak: &Soak) -> findings::Soak {
        let ends = match soak.epochs_ended {
            0 => String::new(),
            ended => format!(" and {}", counted(ended as f64, "epoch end")),
        };
        let pace = soak.new_pace.as_ref().map_or("the speed did not change.".into(), |pace| self.new_pace(pace));
        findings::Soak {
            seconds: soak.seconds,
            epochs_ended: soak.epochs_ended,
            slowed_at: soak.new_pace.as_ref().filter(|pace| pace.slower).map(|pace| pace.at),
            summary: format!("In {}{ends}, {pace}", duration(soak.seconds)),
            series: soak.series.clone(),
        }
    }

    fn new_pace(&self, pace: &NewPace) -> String {
        let moved: Vec<String> = pace.coincided.iter().map(|one| self.coincidence(one)).collect();
        let why = match (pace.slower, moved.is_empty()) {
            (false, _) => String::new(),
            (true, true) => ", for no visible reason".into(),
            (true, false) => format!(", when {}", moved.join(" and ")),
        };
        let [before, after, at] = [pace.before, pace.after, pace.at].map(duration);
        format!("a batch went from {before} to {after} after {at}{why}. The verdict is about the later part.")
    }

    fn coincidence(&self, coincidence: &Coincidence) -> String {
        match coincidence {
            Coincidence::CacheRanOut => "the cache ran out".into(),
            Coincidence::DiskSlowed { before, after } => {
                format!("the disk slowed from {} to {}", bytes_per_second(*before), bytes_per_second(*after))
            }
            Coincidence::GpuThrottled => "the GPU was throttled".into(),
            Coincidence::MemoryGrew { bytes: growth } => format!("the loader's memory grew by {}", bytes(*growth)),
            Coincidence::Swapping => "the machine began to swap".into(),
            Coincidence::Neighbour(None) => "another process arrived".into(),
            Coincidence::Neighbour(Some(process)) => {
                format!("another process arrived ({}, pid {})", self.quote(&process.name), process.pid)
            }
        }
    }
}
