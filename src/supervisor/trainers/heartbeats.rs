//! Follows the ranks' signs of life, to say which one is dead or stuck.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::protocol::Heartbeat;
use crate::units::duration;

/// Three missed heartbeats.
pub const SILENT: Duration = Duration::from_millis(3500);
const RANKS_NAMED: usize = 8;

/// With the times at which its two counts last moved.
struct Seen {
    heartbeat: Heartbeat,
    beat_at: Duration,
    fetched_at: Duration,
}

impl Seen {
    fn is_frozen(&self, now: Duration) -> bool {
        now - self.beat_at > SILENT
    }
}

#[derive(Default)]
pub struct Heartbeats(BTreeMap<u32, Seen>);

impl Heartbeats {
    pub fn note(&mut self, heartbeat: Heartbeat, now: Duration) {
        let last = self.0.get(&heartbeat.rank);
        let beat_at = last.filter(|last| last.heartbeat.beat == heartbeat.beat).map_or(now, |last| last.beat_at);
        let fetched_at =
            last.filter(|last| last.heartbeat.fetches == heartbeat.fetches).map_or(now, |last| last.fetched_at);
        self.0.insert(heartbeat.rank, Seen { heartbeat, beat_at, fetched_at });
    }

    /// Of the ranks that are not in `here`: those whose heartbeat has stopped for this long while rank 0 was listening.
    pub fn silent(&self, here: &[u32], span: Duration, now: Duration) -> Option<String> {
        let listening = self.0.get(&0).is_some_and(|leader| now - leader.fetched_at > span);
        let silent =
            self.0.iter().filter(|(rank, seen)| listening && !here.contains(rank) && now - seen.beat_at > span);
        name(&silent.map(|(&rank, _)| rank).collect::<Vec<_>>())
    }

    /// Who has taken no batch for this long, and where.
    pub fn stuck(&self, here: &[u32], has_ranks: bool, span: Duration, now: Duration) -> Option<String> {
        let idle = self.0.values().map(|seen| now - seen.fetched_at).min().filter(|&idle| idle > span)?;
        // Rank 0 passes on the heartbeats of other nodes, so its silence is no sign of theirs.
        let is_passing_on = self.0.get(&0).is_some_and(|leader| !leader.is_frozen(now));
        let heard = self.0.values().filter(|seen| is_passing_on || here.contains(&seen.heartbeat.rank));
        let suspicion = |seen: &Seen| (!seen.heartbeat.waits_for_others, seen.is_frozen(now));
        let strongest = heard.clone().map(suspicion).max()?;
        let suspects: Vec<&Seen> = heard.filter(|seen| suspicion(seen) == strongest).collect();
        let ranks: Vec<u32> = suspects.iter().map(|seen| seen.heartbeat.rank).collect();
        let who = if has_ranks { name(&ranks)? } else { "the script".into() };
        let place = suspects[0].heartbeat.place.as_ref().map(|place| format!(", at {place}")).unwrap_or_default();
        Some(format!("{who} took no batch for {}{place}", duration(idle.as_secs_f64())))
    }

    /// The line that the first rank is on.
    pub fn place(&self) -> Option<String> {
        Some(self.0.values().next()?.heartbeat.place.as_ref()?.to_string())
    }
}

fn name(ranks: &[u32]) -> Option<String> {
    let shown: Vec<String> = ranks.iter().take(RANKS_NAMED).map(u32::to_string).collect();
    match ranks.len() {
        0 => None,
        1 => Some(format!("rank {}", shown[0])),
        2..=RANKS_NAMED => Some(format!("ranks {}", shown.join(", "))),
        all => Some(format!("ranks {} and {} more", shown.join(", "), all - RANKS_NAMED)),
    }
}
