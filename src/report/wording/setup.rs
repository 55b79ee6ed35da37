//! The machine's and the run's details, in words.

use super::*;
use crate::recording::facts::LoaderFacts;
use crate::report::Report;

const NAMES_LISTED: usize = 3;

fn joined(parts: impl IntoIterator<Item = Option<String>>) -> String {
    parts.into_iter().flatten().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", ")
}

pub fn facts(report: &Report) -> Vec<(String, String)> {
    let (machine, software, model) = (&report.machine, &report.run.facts.software, &report.run.facts.model);
    let named = |name: &str, value: &Option<String>| value.as_ref().map(|value| format!("{name} {value}"));
    let engine = match report.run.engine {
        Engine::Script | Engine::Observed => None,
        Engine::Python => Some("python engine".into()),
        Engine::Tch => Some("tch engine".into()),
    };
    let versions = [
        named("Python", &software.python),
        named("PyTorch", &software.torch),
        named("CUDA", &software.cuda),
        software.framework.clone(),
        Some(format!("stallcheck {}", report.stallcheck_version)),
        engine,
    ];
    let ranks = (report.run.ranks > 1).then(|| format!("{} ranks", report.run.ranks));
    let devices = (!model.devices.is_empty()).then(|| format!("on {}", model.devices.join(" and ")));
    let (usable, cores) = (decimal(machine.usable_cores()), counted(machine.logical_cores.into(), "core"));
    let [memory, free] = [machine.memory_bytes, machine.usable_memory_bytes].map(|size| bytes(size as f64));
    let compiled = model.compiled.then(|| "compiled".into());
    let facts = [
        ("Command", command(&report.run.command)),
        ("GPU", gpus(report)),
        ("CPU", format!("{}, {usable} of {cores} usable", machine.cpu)),
        ("Memory", format!("{memory}, {free} free for caching")),
        ("System", machine.os.clone()),
        ("Software", joined(versions)),
        (
            "Model",
            joined([
                model.name.clone(),
                devices,
                model.precision.as_ref().map(|name| name.replace("mixed", "mixed precision")),
                compiled,
                ranks,
            ]),
        ),
        ("Loader", loader(&report.run.facts.loader, report.run.engine)),
        ("Data", data(report)),
    ];
    facts.into_iter().filter(|fact| !fact.1.is_empty()).map(|(name, value)| (name.into(), value)).collect()
}

/// Quoted so that pasting it into a shell runs these words and nothing else.
fn command(words: &[String]) -> String {
    let quoter = shlex::Quoter::new().allow_nul(true);
    let quoted = |text: &str| quoter.quote(text).unwrap_or_default().into_owned();
    // As people type them: `--name='a b'`, and the `~/` that stands for a redacted home.
    let piece = |text: &str| text.strip_prefix("~/").map_or_else(|| quoted(text), |path| format!("~/{}", quoted(path)));
    let word = |word: &String| word.split('=').map(piece).collect::<Vec<_>>().join("=");
    words.iter().map(word).collect::<Vec<_>>().join(" ")
}

fn gpus(report: &Report) -> String {
    let gpus = &report.machine.gpus;
    let kinds = gpus.chunk_by(|a, b| a.name == b.name).map(|same| {
        let number = if same.len() > 1 { format!("{} x ", same.len()) } else { String::new() };
        let memory = if_some(same[0].memory_bytes, |size| format!(" ({})", bytes(size as f64)));
        Some(format!("{number}{}{memory}", same[0].name))
    });
    let driver = report.machine.gpu_driver.as_ref().map(|driver| format!("driver {driver}"));
    if gpus.is_empty() { "no NVIDIA GPU found".into() } else { joined(kinds.chain([driver])) }
}

fn loader(loader: &LoaderFacts, engine: Engine) -> String {
    if loader.kind == LoaderKind::Inline {
        return "none that could be replayed".into();
    }
    let place = loader.place.as_ref().filter(|_| engine == Engine::Script);
    let epoch = loader.batches_per_epoch.filter(|_| loader.rebuilding.is_none());
    let has_workers = loader.workers > Some(0) && engine != Engine::Tch;
    joined([
        Some(loader.name.clone() + &if_some(place, |place| format!(" ({})", place.beside(&loader.name)))),
        loader.batch_size.map(|size| format!("batch size {size}")),
        loader.workers.map(|workers| counted(workers.into(), "worker")),
        loader.queue.map(|queue| match queue.threads {
            0 => "through a queue".into(),
            threads => format!("through a queue filled by {}", counted(threads.into(), "thread")),
        }),
        loader.start_method.clone().filter(|_| has_workers),
        (has_workers && loader.persistent_workers == Some(true)).then(|| "persistent".into()),
        (loader.pin_memory == Some(true)).then(|| "pinned".into()),
        epoch.map(|batches| format!("{} batches an epoch", count(batches))),
    ])
}

fn data(report: &Report) -> String {
    let Some(data) = &report.data else { return String::new() };
    let plural = if data.files == 1 { "" } else { "s" };
    joined([
        Some(data.root.clone()),
        Some(format!("about {} in {} file{plural}", bytes(data.bytes as f64), count(data.files))),
        data.images.as_ref().map(|images| format!("typically {}x{}", images.width, images.height)),
        data.mount.as_ref().map(|mount| format!("{} ({})", mount.kind.label(), mount.file_system)),
    ])
}

fn listed(what: &str, names: &[String], all: u64) -> Option<String> {
    let more =
        if_some(all.checked_sub(NAMES_LISTED as u64).filter(|&more| more > 0), |more| format!(" and {more} more"));
    let shown = &names[..names.len().min(NAMES_LISTED)];
    (!names.is_empty()).then(|| format!("{what}: {}{more}.", shown.join(", ")))
}

/// What a look inside the model cannot give for this script.
fn left_out_of_the_step(report: &Report) -> Option<&'static str> {
    let facts = Some(&report.run.facts).filter(|_| report.findings.verdict.bottleneck == Bottleneck::Compute)?;
    let release = facts.software.torch.as_deref()?.split('.').take(2).collect::<Vec<_>>();
    match release[..] {
        _ if facts.model.step.in_several_threads => {
            Some("Not measured. Modules and arithmetic: DataParallel runs the model in threads of its own.")
        }
        ["2", "0"] => Some("Not measured. The modules' times need PyTorch 2.1, and the arithmetic 2.2."),
        ["2", "1"] => Some("Not measured. The step's arithmetic needs PyTorch 2.2."),
        _ => None,
    }
}

pub fn notes(report: &Report) -> Vec<String> {
    let (run, loader, guard) = (&report.run, &report.run.facts.loader, report.run.guard.clone().unwrap_or_default());
    let all = |what: &str, names: &[String]| listed(what, names, names.len() as u64);
    let skipped: Vec<String> =
        run.skipped_images.iter().map(|image| format!("{} ({})", image.path, image.reason)).collect();
    let broken = run.skipped_image_count;
    let notes = [
        listed(&format!("Skipped {}", counted(broken as f64, "broken image")), &skipped, broken),
        all("Also measured, since each step takes from them too", &loader.companions),
        all("Ignored, since they do not feed the training step", &loader.passed_over),
        all("Writes diverted to a scratch folder, now deleted", &guard.diverted),
        all("Kept, although the script tried to delete or rename them", &guard.kept),
        all("Made by the script before training, and left in place", &guard.created),
        all("Held back from servers", &guard.uploads_suppressed),
        all("Skipped in the notebook", &guard.lines_skipped),
        left_out_of_the_step(report).map(String::from),
    ];
    let gaps = report.machine.unavailable.iter().map(|gap| format!("Not measured. {gap}"));
    notes.into_iter().flatten().chain(gaps).collect()
}
