//! Reads the command line and calls the rest.

mod arguments;
mod fix;
mod launcher;
mod output;
mod present;
mod resize;
mod run;
mod values;
mod verify;

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, bail, ensure};
use clap::{CommandFactory, Parser};

#[cfg(target_os = "linux")]
use crate::launch::guard::file_tools;
use crate::launch::keeper;
use crate::report::gates::Gates;
use crate::report::read::{self, Saved};
use crate::report::survey::SurveyReport;
use crate::report::{Report, compare};
use crate::secrets::Secrets;
use crate::supervisor::progress::Progress;
use crate::supervisor::watch;
use crate::{survey, trainer};
use arguments::{Arguments, Command, Data};

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

#[derive(Debug, Clone, Copy, PartialEq)]
enum Exit {
    Report = 0,
    Gate = 1,
    BrokeOff = 2,
    Interrupted = 130,
}

pub fn main() -> ExitCode {
    let words: Vec<OsString> = std::env::args_os().collect();
    let outcome = match &words[..] {
        #[cfg(target_os = "linux")]
        [tool, arguments @ ..] if file_tools::is_one(tool) => file_tools::run(tool, arguments).map(|()| Exit::Report),
        [_, name, folder] if name == keeper::COMMAND => keeper::run(Path::new(folder)).map(|()| Exit::Report),
        [_, name, options] if name == trainer::COMMAND => {
            let options = serde_json::from_slice(options.as_encoded_bytes()).map_err(anyhow::Error::from);
            options.and_then(|options| trainer::run(&options)).map(|()| Exit::Report)
        }
        _ => parse().and_then(|arguments| carry_out(arguments.command)),
    };
    let exit = outcome.unwrap_or_else(|error| {
        complain(&[], &format!("{error:#}"));
        Exit::BrokeOff
    });
    ExitCode::from(exit as u8)
}

/// clap quotes a word that it refuses, and that word may hold a secret.
fn parse() -> Result<Arguments> {
    Arguments::try_parse().or_else(|error| {
        let text = error.render().to_string();
        if error.use_stderr() && Secrets::given().hide(&text) != text {
            bail!("{}", text.trim_start_matches("error: ").trim_end());
        }
        error.exit()
    })
}

/// The cause comes last, where the eye lands. Neither it nor the script's output can drive the terminal, or show a
/// secret.
fn complain(output: &[String], message: &str) {
    let quoted: String = output.iter().map(|line| format!("  | {line}\n")).collect();
    let text = format!("{quoted}error: {message}\n").replace(|letter: char| letter.is_control() && letter != '\n', " ");
    let _ = std::io::stderr().write_all(Secrets::given().hide(&text).as_bytes());
}

/// The first signal ends the run and keeps what was measured. The second ends all at once, and the keeper cleans up.
fn catch_interrupts() -> Result<&'static AtomicBool> {
    ctrlc::set_handler(|| {
        if INTERRUPTED.swap(true, Ordering::Relaxed) {
            std::process::exit(Exit::Interrupted as i32);
        }
    })?;
    Ok(&INTERRUPTED)
}

fn carry_out(command: Command) -> Result<Exit> {
    match command {
        Command::Fix(arguments) => return fix::run(*arguments, catch_interrupts()?),
        Command::Verify(arguments) => return verify::run(*arguments, catch_interrupts()?),
        Command::Run(arguments) => return run::run(*arguments, catch_interrupts()?),
        Command::Data(arguments) => return data(arguments, catch_interrupts()?),
        Command::Resize(arguments) => return resize::run(arguments, catch_interrupts()?),
        Command::Watch { pid, budget, output } => {
            output.check(&[], &[])?;
            let recording = watch::watch(pid, budget, &Progress::new(true), catch_interrupts()?)?;
            return present::recording(recording, Default::default(), &Gates::default(), &output);
        }
        Command::Report { file, output, gates } => {
            output.check(&Vec::from_iter([file.as_path()].into_iter().chain(gates.baseline.as_deref())), &[])?;
            let gates = gates.load()?;
            match read::open(&file)? {
                Saved::Run(report) => {
                    gates.check_engine(report.run.engine)?;
                    return present::report(&report, &gates, &output);
                }
                Saved::Data(survey) => {
                    ensure!(!gates.any(), "{} is from stallcheck data; gates need the report of a run", file.display());
                    present::survey(&survey, &output)?;
                }
            }
        }
        Command::Compare { before, after, output } => {
            output.check(&[&before, &after], &[])?;
            let open = |path| read::open_run(path).and_then(|it| output.redactor(&it.run.command).clean_report(&it));
            let comparison = compare::of(&open(&before)?, &open(&after)?);
            output.write(&comparison, &compare::layout(&comparison), "")?;
        }
        Command::Schema { data } => {
            let schema = if data { schemars::schema_for!(SurveyReport) } else { schemars::schema_for!(Report) };
            output::print(&(serde_json::to_string_pretty(&schema)? + "\n"))?;
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "stallcheck", &mut script);
            output::print(&String::from_utf8(script)?)?;
        }
        Command::Man => output::print(&man_page()?)?,
    }
    Ok(Exit::Report)
}

fn data(Data { folder, scratch, image_size, budget, output }: Data, interrupted: &AtomicBool) -> Result<Exit> {
    output.check(&[], &[])?;
    let progress = Progress::new(true);
    let show = |line: &str| {
        progress.show(line.split(':').next().unwrap_or(line), line.split_once(": ").map_or("", |parts| parts.1))
    };
    let outcome =
        survey::run(&survey::Options { folder, scratch, image_size, budget }, &show, interrupted).map(SurveyReport::of);
    drop(progress);
    if interrupted.load(Ordering::Relaxed) {
        let output = output.for_partial_report();
        return outcome.map_or(Ok(()), |survey| present::survey(&survey, &output)).map(|()| Exit::Interrupted);
    }
    present::survey(&outcome?, &output).map(|()| Exit::Report)
}

/// One page, with each command's options as a section of it.
fn man_page() -> Result<String> {
    let (mut command, mut page) = (Arguments::command().disable_help_subcommand(true), Vec::new());
    command.build();
    let main = clap_mangen::Man::new(command.clone());
    main.render_title(&mut page)?;
    main.render_name_section(&mut page)?;
    main.render_synopsis_section(&mut page)?;
    for subcommand in command.get_subcommands() {
        let (name, about) = (subcommand.get_name().to_uppercase(), subcommand.get_about().unwrap_or_default());
        writeln!(page, ".SH \"STALLCHECK {name}\"\n{about}")?;
        let mut options = Vec::new();
        clap_mangen::Man::new(subcommand.clone()).render_options_section(&mut options)?;
        page.extend(String::from_utf8(options)?.replace(".SH ", ".SS ").bytes());
    }
    main.render_extra_section(&mut page)?;
    Ok(String::from_utf8(page)?)
}
