//! The tuned loader beside torchvision's, and beside decoding alone, on the same cached files and cores.
//!
//! `cargo bench --bench loader`. It needs torchvision in `$PYTHON`, or else in `.venv`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use stallcheck::images::decode::Decoder;
use stallcheck::images::loader::{Loader, PARTS, Shape};
use stallcheck::images::{folder, synthetic};

const BATCH_SIZE: u32 = 32;
/// The contenders take turns, so that drift hits all of them, and the median round counts.
const ROUNDS: usize = 3;

struct Case {
    stored: (u32, u32),
    side: u32,
    batches_per_core: u32,
    target: f64,
}

const CASES: [Case; 2] = [
    Case { stored: (640, 480), side: 224, batches_per_core: 24, target: 2.2 },
    Case { stored: (1440, 1080), side: 112, batches_per_core: 8, target: 1.8 },
];

fn main() -> Result<()> {
    let cores = thread::available_parallelism()?.get() as u32;
    println!("Images a second on {cores} cores, median of {ROUNDS} rounds");
    let mut all_met = true;
    for case in &CASES {
        let photos = tempfile::tempdir()?;
        synthetic::write_sized(photos.path(), case.stored, 32)?;
        let (mut rates, mut parts) = ([const { Vec::new() }; 3], [0.0; PARTS.len()]);
        for _ in 0..ROUNDS {
            rates[0].push(torchvision(photos.path(), case, cores)?);
            rates[1].push(tuned(photos.path(), case, cores, &mut parts)?);
            rates[2].push(decoding_alone(photos.path(), case, cores)?);
        }
        let [theirs, ours, decoding] = rates.map(median);
        println!("\n{}x{} JPEGs to {} px", case.stored.0, case.stored.1, case.side);
        println!("  torchvision     {theirs:6.0}");
        println!("  stallcheck      {ours:6.0}  {:.2}x (target {}x)", ours / theirs, case.target);
        println!("  decoding alone  {decoding:6.0}  {:.2}x", decoding / theirs);
        let total: f64 = parts.iter().sum();
        let shares = PARTS.iter().zip(parts).map(|(name, seconds)| format!("{name} {:.0}%", 100.0 * seconds / total));
        println!("  our time: {}", shares.collect::<Vec<_>>().join(", "));
        all_met &= ours / theirs >= case.target;
    }
    ensure!(all_met, "a target was missed");
    Ok(())
}

fn torchvision(photos: &Path, case: &Case, cores: u32) -> Result<f64> {
    let project = Path::new(env!("CARGO_MANIFEST_DIR"));
    let in_venv = if cfg!(windows) { ".venv/Scripts/python.exe" } else { ".venv/bin/python" };
    let python = env::var_os("PYTHON").map_or_else(|| project.join(in_venv), PathBuf::from);
    let numbers = [case.side, BATCH_SIZE, cores, case.batches_per_core * cores].map(|number| number.to_string());
    let output = Command::new(&python).arg(project.join("benches/loader.py")).arg(photos).args(numbers).output();
    let output =
        output.with_context(|| format!("cannot run {}: set PYTHON to one with torchvision", python.display()))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?.trim().parse()?)
}

fn tuned(photos: &Path, case: &Case, cores: u32, parts: &mut [f64]) -> Result<f64> {
    let mut loader =
        Loader::start(folder::scan(photos)?, Shape { batch_size: BATCH_SIZE, side: case.side }, cores, Ok)?;
    for _ in 0..2 * cores {
        loader.next_batch()?;
    }
    loader.take_activity();
    let (batches, started) = (case.batches_per_core * cores, Instant::now());
    for _ in 0..batches {
        loader.next_batch()?;
    }
    let rate = f64::from(batches * BATCH_SIZE) / started.elapsed().as_secs_f64();
    parts.iter_mut().zip(loader.take_activity().parts).for_each(|(total, seconds)| *total += seconds);
    Ok(rate)
}

/// Whole pictures, from files that are already in memory.
fn decoding_alone(photos: &Path, case: &Case, cores: u32) -> Result<f64> {
    let files = folder::scan(photos)?.images.iter().map(|(path, _)| fs::read(path)).collect::<Result<Vec<_>, _>>()?;
    let (each, started) = (case.batches_per_core * BATCH_SIZE, Instant::now());
    thread::scope(|scope| {
        for _ in 0..cores {
            scope.spawn(|| {
                let mut decoder = Decoder::default();
                for bytes in files.iter().cycle().take(each as usize) {
                    std::hint::black_box(decoder.decode(bytes).expect("the sample photos are sound"));
                }
            });
        }
    });
    Ok(f64::from(each * cores) / started.elapsed().as_secs_f64())
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
