//! Words for how a loop gets its batches, and for what it does between its steps.

use super::Wording;
use crate::diagnosis::causes::figures::Preparing;
use crate::diagnosis::evidence::periodic::{Beat, Whereabouts};
use crate::recording::facts::Place;
use crate::recording::periodic::ScheduledWork;
use crate::units::{count, duration, percent};

/// Not "steps": with gradient accumulation, a script's own setting counts fewer of those.
pub(super) fn batches(number: f64) -> String {
    match number.round() as u64 {
        0 | 1 => "batch".into(),
        number => format!("{} batches", count(number)),
    }
}

impl Wording<'_> {
    pub(super) fn rebuilt(&self, new_loader: bool, every: f64, restart: f64, place: Option<&Place>) -> String {
        let what = if new_loader { "makes a new DataLoader" } else { "starts the loader anew" };
        let (located, every, restart) = (self.located(place), batches(every), duration(restart));
        format!("The loop {what}{located} every {every}, and waits {restart} for it each time.")
    }

    pub(super) fn preparing(&self, what: Preparing, seconds: f64, share: f64, place: Option<&Place>) -> String {
        let does = match what {
            Preparing::WithNoLoader => "loads each batch itself",
            Preparing::AfterFetch => "prepares each batch itself, between the fetch and the model",
            Preparing::Environment => "steps an environment",
        };
        let (located, seconds, share) = (self.located(place), duration(seconds), percent(share));
        format!("The loop {does}{located}. That takes {seconds}, {share} of each step, and the model waits meanwhile.")
    }

    /// `validate (train.py:9)`, or what stands in for a name.
    pub(super) fn chore(&self, whereabouts: &Whereabouts, unnamed: &str) -> String {
        let name = whereabouts.name.as_ref().map_or(unnamed.into(), |name| self.quote(name));
        name + &self.located(whereabouts.place.as_ref())
    }

    pub(super) fn periodic_work(
        &self,
        whereabouts: &Whereabouts,
        took: &str,
        every: f64,
        beat: Beat,
        share: f64,
    ) -> String {
        let share = percent(share);
        let first = match beat {
            Beat::Epoch if whereabouts.place.is_none() => {
                format!("Work between epochs, such as validation and checkpoints, takes {took}: {share} of an epoch.")
            }
            Beat::Epoch => {
                format!("Between epochs, {} takes {took}: {share} of an epoch.", self.chore(whereabouts, "other work"))
            }
            Beat::Steps | Beat::Once => {
                let what = self.chore(whereabouts, "other work");
                format!("Every {}, {what} takes {took}: {share} of the training.", batches(every))
            }
            Beat::Guessed => format!(
                "After {}, {} took {took}. It was seen only once: if it keeps that beat, it is {share} of the training.",
                batches(every),
                self.chore(whereabouts, "other work")
            ),
        };
        let within = whereabouts.mostly_in.as_ref().map(|(place, share)| {
            let (name, located) = (self.quote(&place.function), self.located(Some(&place.beside(&place.function))));
            format!(" Of that, {} is outside the model, in {name}{located}.", percent(*share))
        });
        first + &within.unwrap_or_default()
    }

    pub(super) fn not_reached(&self, work: &ScheduledWork) -> String {
        format!(
            "Not seen: {}{}, which runs every {}. The times leave it out, and --soak runs through it.",
            self.quote(&work.name),
            self.located(Some(&work.place)),
            batches(work.every as f64)
        )
    }

    pub(super) fn sampled(&self, generator: Option<&str>) -> String {
        let instead = generator.map(|name| format!(" For all three stages, add: --loader {}", self.quote(name)));
        format!(
            "Sampled, not staged: no batch could be replayed, so the data's share is taken from where the loop spends its \
             time.{}",
            instead.unwrap_or_default()
        )
    }
}

pub(super) fn keep_iterator(new_loader: bool) -> String {
    let first = if new_loader { "Make the DataLoader once, before the loop, and take" } else { "Take" };
    format!(
        "{first} all batches from one iterator: write for batch in loader, or call iter(loader) again only when it has \
         run out. Samples then come without repeats within an epoch, so shuffle them."
    )
}

pub(super) fn move_into_loader(has_loader: bool, workers: u32) -> String {
    match has_loader {
        true => format!("Move that into the DataLoader's collate_fn or its Dataset, and use num_workers={workers}."),
        false => format!("Move that into a Dataset, and load it with DataLoader(..., num_workers={workers})."),
    }
}
