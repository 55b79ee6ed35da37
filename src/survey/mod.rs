//! Measures for `stallcheck data`: how fast this data set reads from this disk, and how fast it decodes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{anyhow, bail, ensure};

mod clock;
mod containers;
mod copies;
mod inventory;
mod listing;
mod meter;
mod pictures;
mod plan;
mod reader;

use clock::Deadline;
use copies::Scratch;
use inventory::Inventory;
use meter::Meter;
use pictures::Specimens;
use plan::Plan;

use crate::recording::survey::*;
use crate::samplers::{limits, mount, page_cache};

/// The budget is spent in slots. At the default one is 1.5 s, long against the 0.1 s bursts that rate limits allow.
const SLOTS: u32 = 20;
/// A listing that takes longer is cut short, to leave time for reading.
const LISTING_SLOTS: u32 = 8;
/// The usual range of `num_workers`.
const READERS: [usize; 5] = [1, 2, 4, 8, 16];
const FILES_ASKED_IF_CACHED: usize = 256;

pub struct Options {
    pub folder: PathBuf,
    /// Where fresh copies may be written. Without it nothing is written.
    pub scratch: Option<PathBuf>,
    /// The side of the square that the model takes.
    pub image_size: u32,
    pub budget: Duration,
}

/// Once `interrupted` is set, this cleans up and returns what it has measured.
pub fn run(options: &Options, progress: &(dyn Fn(&str) + Sync), interrupted: &AtomicBool) -> anyhow::Result<Survey> {
    let root = check(options)?;
    let scratch = options.scratch.as_deref().map(Scratch::create).transpose()?;
    let deadline = Deadline::after(options.budget, interrupted);
    let slot = options.budget / SLOTS;

    progress("Listing files");
    let inventory = take_inventory(&root, slot, deadline, progress)?;
    let mut plan = Plan::new(&inventory);
    if let Some(scratch) = &scratch {
        scratch.check_space(&plan, inventory.is_packed)?;
    }

    let mut gaps = Gaps::default();
    let usable_bytes = Some(limits::usable_memory_bytes()).filter(|&bytes| bytes > 0);
    let memory = Memory {
        usable_bytes: gaps.note("memory.usable_bytes", usable_bytes.ok_or("the system does not tell".to_owned())),
        cached_share: gaps.note("memory.cached_share", cached_share(&inventory)),
    };

    // Links may lead out of the folder, so the files say where the data is.
    let mount = mount::of(inventory.shuffled.first().map_or(&root, |file| &file.path));
    let mut storage = Storage { mount, packed: inventory.is_packed, ..Storage::default() };
    let mut meter = Meter::new(slot, deadline);
    let outcome = read_passes(&mut storage.passes, &mut plan, &mut meter, progress);
    storage.cold_bytes_per_second = storage.best_pass().map(|pass| pass.bytes_per_second);
    storage.cache_avoided_by = storage.best_pass().map(|_| meter.method());
    gaps.note(if storage.passes.is_empty() { COLD_RATE } else { "storage.passes" }, outcome);

    progress("Looking at samples");
    let (containers, specimens) = look_at_samples(&inventory, &mut gaps, deadline.within(slot));
    let images = specimens.map(|specimens| pictures::measure(specimens, options.image_size, slot));
    let images = gaps.note("images", images);
    if images.as_ref().is_some_and(|images| images.decoded_per_second.is_none()) {
        gaps.0.insert("images.decoded_per_second".into(), "none of the images that were tried could be decoded".into());
    }

    let copies = scratch.ok_or(NO_SCRATCH.to_owned()).and_then(|scratch| {
        progress("Comparing with fresh copies");
        scratch.compare(&plan, &storage, slot, deadline)
    });
    Ok(Survey {
        folder: options.folder.display().to_string(),
        files: Files { unreadable: inventory.files.unreadable + meter.unreadable.len() as u64, ..inventory.files },
        containers,
        memory,
        storage,
        images,
        copies: gaps.note("copies", copies),
        unmeasured: gaps.0,
    })
}

/// The reasons for what could not be measured.
#[derive(Default)]
struct Gaps(BTreeMap<String, String>);

impl Gaps {
    fn note<T>(&mut self, field: &str, reading: Result<T, String>) -> Option<T> {
        reading.map_err(|reason| self.0.insert(field.to_owned(), reason)).ok()
    }
}

/// Gives the folder's canonical path.
fn check(options: &Options) -> anyhow::Result<PathBuf> {
    let budgets = Duration::from_secs(1)..=Duration::from_secs(24 * 3600);
    ensure!(budgets.contains(&options.budget), "--budget must be between 1s and 24h");
    ensure!((1..=16_384).contains(&options.image_size), "--image-size must be between 1 and 16384 pixels");
    let folder = &options.folder;
    ensure!(!folder.is_file(), "{} is a file: give the folder that holds it", folder.display());
    folder.read_dir().and_then(|_| folder.canonicalize()).map_err(|error| {
        anyhow!("cannot list {} ({}): check the path and its permissions", folder.display(), error.kind())
    })
}

fn take_inventory(
    root: &Path,
    slot: Duration,
    deadline: Deadline,
    progress: &(dyn Fn(&str) + Sync),
) -> anyhow::Result<Inventory> {
    let listing_deadline = deadline.within(slot * LISTING_SLOTS);
    let listing = listing::list(root, listing_deadline, progress);
    if listing.count == 0 && !listing.is_complete {
        bail!("no file was found in {} before {}", root.display(), listing_deadline.check().err().unwrap_or_default());
    }
    progress("Looking up sizes");
    let inventory = inventory::take(&listing, deadline, slot);
    let root = root.display();
    match (listing.count, inventory.files.unreadable) {
        (count, unreadable) if inventory.files.total_bytes == 0 && unreadable >= count.max(1) => {
            bail!("nothing in {root} can be read: check its permissions and where its links lead")
        }
        (0, _) => bail!("{root} holds no files, hidden ones aside: give the folder with the training data"),
        _ => Ok(inventory),
    }
}

/// Finds images to decode, among the files or inside them.
fn look_at_samples(
    inventory: &Inventory,
    gaps: &mut Gaps,
    deadline: Deadline,
) -> (Option<Containers>, Result<Specimens, String>) {
    let Some(group) = &inventory.containers else { return (None, pictures::among_files(inventory, deadline)) };
    let (contents, specimens) = match containers::look_inside(group, deadline) {
        Ok(inside) => (Ok(inside.contents), inside.specimens),
        Err(reason) => (Err(reason.clone()), Err(reason)),
    };
    (Some(Containers { extension: group.extension.clone(), contents: gaps.note(CONTENTS, contents) }), specimens)
}

/// Must come before anything reads the files.
fn cached_share(inventory: &Inventory) -> Result<f64, String> {
    let files = &inventory.shuffled[..inventory.shuffled.len().min(FILES_ASKED_IF_CACHED)];
    let chunks = clock::map_chunks(files, |chunk| {
        let ranges: Vec<_> = chunk.iter().map(|file| (file.path.as_path(), 0..file.bytes)).collect();
        let bytes: f64 = chunk.iter().map(|file| file.bytes as f64).sum();
        page_cache::cached_share_of_ranges(&ranges, meter::PROBES_PER_CHUNK).map(|share| (share * bytes, bytes))
    });
    let (cached, total) = chunks.iter().flatten().fold((0.0, 0.0), |sum, chunk| (sum.0 + chunk.0, sum.1 + chunk.1));
    if total > 0.0 {
        return Ok(cached / total);
    }
    Err(chunks.into_iter().find_map(Result::err).unwrap_or_else(|| "the files are empty".to_owned()))
}

fn read_passes(
    passes: &mut Vec<Pass>,
    plan: &mut Plan,
    meter: &mut Meter,
    progress: &(dyn Fn(&str) + Sync),
) -> Result<(), String> {
    let pieces = plan.shuffled.len().max(1);
    for readers in READERS.into_iter().filter(|&readers| readers <= pieces) {
        progress(&format!("Reading shuffled, {readers} at a time"));
        passes.push(meter.pass(&mut plan.shuffled, Order::Shuffled, readers)?);
    }
    progress("Reading in order");
    passes.push(meter.pass(&mut plan.in_order, Order::InOrder, 1)?);
    Ok(())
}
