//! One rank's training loop, which answers the supervisor as the probe does.

use stallcheck::protocol::{Event, Fault, Order, Rank, Run};
use stallcheck::recording::TrialFailure;
use stallcheck::recording::change::Toggle;
use stallcheck::recording::facts::{Facts, LoaderFacts, ModelFacts};
use stallcheck::recording::periodic::{Gap, Pause, ScheduledWork};
use stallcheck::recording::timing::{Frame, Stack, Stage, Times};
use stallcheck::supervisor::workload::Mail;

use super::link::Link;
use super::loader::Loader;
use super::script::{Mishap, Script};
use super::world::Process;

const BATCH_SIZE: u64 = 4;
const LOST_PEER: &str = "RuntimeError: [gloo/transport/tcp/pair.cc:547] Connection closed by peer";

pub struct Trainer {
    process: Process,
    link: Link,
    script: Script,
    loader: Loader,
    steps: u64,
    /// How many batches of this epoch the loop has had.
    position: u64,
    last_edge: f64,
    /// Of the loader's last start: its time so far, and how many first batches are still to come.
    restart: (f64, u32),
    /// Of the step's time, by the changes in force.
    factor: f64,
}

/// The books of one window.
#[derive(Default)]
struct Window {
    times: Times,
    excluded: f64,
}

impl Trainer {
    pub async fn run(process: Process, script: Script, rank: Rank) {
        let loader = Loader::start(&process, &script, script.settings);
        let link = Link::open(&process, rank);
        let mut trainer = Trainer {
            process,
            link,
            script,
            loader,
            steps: 0,
            position: 0,
            last_edge: 0.0,
            restart: (0.0, 0),
            factor: 1.0,
        };
        let mut answer = trainer.ready().await;
        loop {
            answer = match trainer.link.ask(answer).await {
                Order::Run(run) => trainer.time(run).await,
                Order::Configure { changes } => trainer.configure(&changes).await,
                Order::ChangeStep { changes, .. } => trainer.change_step(&changes),
                Order::Dissect { steps } | Order::Trace { steps } => trainer.profile(steps + 2).await,
                Order::Compare(order) => trainer.profile(order.steps.min(4)).await,
                Order::Publish { key, value } => trainer.link.publish(key, value),
                Order::Collect { key } => trainer.link.collect(&key).await,
                Order::EndEpoch { patience } => trainer.end_epoch(patience).await,
                Order::ForeseeEpochEnd => Event::EpochNotEnded { is_bare: trainer.script.has_bare_loop },
                Order::FindEdits { .. } => Event::FoundEdits(Default::default()),
                Order::Resume => panic!("told to resume, though it did not hold"),
            };
        }
    }

    async fn ready(&mut self) -> Event {
        let began = self.process.now();
        self.loader.next().await;
        (self.position, self.last_edge) = (1, self.process.now());
        let (script, settings) = (&self.script, self.script.settings);
        let loader = LoaderFacts {
            workers: Some(settings.workers),
            batch_size: Some(BATCH_SIZE),
            batches_per_epoch: Some(script.batches_per_epoch),
            queue_depth: self.loader.depth(),
            prefetch_factor: settings.prefetch_factor,
            persistent_workers: Some(settings.persistent_workers),
            tunable: script.tunable,
            hazards: script.hazards.clone(),
            scheduled_work: Vec::from_iter(script.periodic.filter(|work| work.is_announced).map(|work| {
                ScheduledWork {
                    name: "evaluate".into(),
                    every: work.every,
                    due: work.every + 1,
                    ..ScheduledWork::default()
                }
            })),
            ..LoaderFacts::default()
        };
        let model = ModelFacts {
            devices: vec![if script.cudnn_benchmark.is_some() { "cuda:0" } else { "cpu" }.into()],
            cudnn_benchmark: script.cudnn_benchmark,
            tf32_convolutions: script.cudnn_benchmark.map(|_| true),
            trains: true,
            precision: Some("float32".into()),
            step: script.step_facts.clone(),
            ..ModelFacts::default()
        };
        let facts = Box::new(Facts { loader, model, ..Facts::default() });
        Event::Ready { facts, first_batch_seconds: self.last_edge - began, rank: Some(self.link.rank) }
    }

    async fn end_epoch(&mut self, patience: f64) -> Event {
        if !self.script.has_epochs_left {
            return Event::EpochNotEnded { is_bare: self.script.has_bare_loop };
        }
        let seconds = self.script.between_epochs.min(patience);
        self.process.sleep(seconds).await;
        Event::EpochEnded(Gap { seconds, finished: seconds < patience, stacks: Vec::new() })
    }

    async fn pause(&mut self, window: &mut Window) {
        let step = self.steps;
        let due =
            self.script.periodic.filter(|work| step == work.every || (work.recurs && step.is_multiple_of(work.every)));
        if let Some(work) = due {
            self.process.sleep(work.seconds).await;
            let stacks = vec![Stack { frames: vec![Frame::default()], seconds: work.seconds, ..Stack::default() }];
            window.times.pauses.push(Pause { step, seconds: work.seconds, stacks });
            window.excluded += work.seconds;
        }
    }

    async fn configure(&mut self, changes: &[Toggle]) -> Event {
        self.loader.stop().await;
        self.loader = Loader::start(&self.process, &self.script, self.script.settings.with(changes));
        self.begin_restart(0.0);
        Event::Configured { error: None }
    }

    fn change_step(&mut self, changes: &[Toggle]) -> Event {
        let factor_of = |change: &Toggle| {
            self.script.step_changes.iter().find(|known| known.0 == *change).map_or(Some(1.0), |known| known.1)
        };
        let factor: Option<f64> = changes.iter().map(factor_of).product();
        self.factor = factor.unwrap_or(1.0);
        let failure = factor.is_none().then_some(TrialFailure::Differs { loss: 0.5, weights: 0.5 });
        Event::StepChanged {
            failure,
            is_unchecked: false,
            first_step: if changes.contains(&Toggle::Compile) { 10.0 } else { 0.0 },
        }
    }

    async fn profile(&mut self, steps: u64) -> Event {
        if let Some(mishap) = self.script.under_the_profiler {
            return self.suffer(mishap).await;
        }
        for _ in 0..steps {
            self.step(false).await;
        }
        Event::Profiled
    }

    fn begin_restart(&mut self, seconds: f64) {
        let first_batches = u64::from(self.loader.settings.workers.max(1)).min(self.script.batches_per_epoch);
        self.restart = (seconds, first_batches as u32);
    }

    async fn time(&mut self, run: Run) -> Event {
        if self.loader.settings.workers > self.script.most_workers {
            self.configure(&[]).await;
            return Event::Configured { error: Some("RuntimeError: a worker exited unexpectedly".into()) };
        }
        if run.discard > 0 || run.stage != Stage::FullStep {
            self.restart.1 = 0;
        }
        for _ in 0..run.discard.min(self.loader.depth()) {
            if !self.loader.is_exhausted() {
                self.loader.next().await;
            }
        }
        let (began, mut window) = (if run.continues { self.last_edge } else { self.process.now() }, Window::default());
        for _ in 0..run.batches {
            if run.stage != Stage::LoaderOnly
                && let Some(answer) = self.step(run.alone).await
            {
                return answer;
            }
            if run.stage != Stage::LoaderOnly {
                self.pause(&mut window).await;
            }
            self.fetch(run.stage, &mut window).await;
        }
        self.last_edge = self.process.now();
        let times = Times {
            batches: run.batches,
            samples: Some(run.batches * BATCH_SIZE),
            seconds: self.last_edge - began - window.excluded,
            position: Some(self.position),
            step: self.steps,
            fixed_work: Some(2e-5 * (1.0 + self.script.drift * self.process.now())),
            ..window.times
        };
        Event::Window { times, facts: None }
    }

    async fn fetch(&mut self, stage: Stage, window: &mut Window) {
        let loop_is_through = stage != Stage::LoaderOnly && self.position == self.script.batches_per_epoch;
        if loop_is_through || (stage != Stage::CachedBatch && self.loader.is_exhausted()) {
            self.cross_epochs(stage, window).await;
        }
        self.position += u64::from(stage != Stage::LoaderOnly);
        self.link.count_fetch();
        if stage == Stage::CachedBatch {
            return;
        }
        let asked = self.process.now();
        self.loader.next().await;
        let (waited, times) = (self.process.now() - asked, &mut window.times);
        if self.restart.1 == 0 {
            times.wait += waited;
            return;
        }
        self.restart = (self.restart.0 + waited, self.restart.1 - 1);
        times.head_batches += 1;
        times.head_wait += waited;
        times.restart.extend((self.restart.1 == 0).then_some(self.restart.0));
        window.excluded += waited;
    }

    async fn cross_epochs(&mut self, stage: Stage, window: &mut Window) {
        let began = self.process.now();
        self.loader.run_out().await;
        if stage != Stage::LoaderOnly {
            self.process.sleep(self.script.between_epochs).await;
            window.times.epoch_end.push(self.script.between_epochs);
            self.position = 0;
        }
        let restarted = self.process.now();
        self.loader.begin_epoch().await;
        if stage != Stage::CachedBatch {
            self.begin_restart(self.process.now() - restarted);
        } else if self.loader.settings.workers > 0 {
            assert_eq!(self.link.ask(Event::Hold).await, Order::Resume);
        }
        window.excluded += self.process.now() - began;
    }

    /// Gives an answer where the window cannot go on.
    async fn step(&mut self, alone: bool) -> Option<Event> {
        self.steps += 1;
        if let Some((_, mishap)) = self.script.mishap.filter(|&(step, _)| step == self.steps) {
            return Some(self.suffer(mishap).await);
        }
        self.process.sleep(self.script.first_step * 0.5f64.powf(self.steps as f64 - 1.0)).await;
        self.process
            .work(
                self.script.step,
                self.factor * (1.0 + (self.script.drift + self.script.growth) * self.process.now()),
                self.script.noise,
            )
            .await;
        if !alone {
            if !self.link.meet_the_others().await {
                return Some(Event::Failed { fault: Fault::Script, message: LOST_PEER.into() });
            }
            self.process.sleep(self.script.exchange).await;
        }
        None
    }

    async fn suffer(&mut self, mishap: Mishap) -> Event {
        match mishap {
            Mishap::Raises(message) => return Event::Failed { fault: Fault::Script, message: message.into() },
            Mishap::Finishes => return Event::Finished,
            Mishap::ChangesLoader { batch, again } => {
                self.script.batch = batch;
                self.script.mishap = self.script.mishap.filter(|_| again);
                self.steps = 0;
                self.configure(&[]).await;
                return self.ready().await;
            }
            Mishap::Killed(unnoticed_for) => {
                self.process.world().a_rank_is_gone = true;
                self.process.sleep(unnoticed_for).await;
                self.process.post(Mail::Closed);
                self.process.send(Event::Exited { code: None, signal: Some(9) });
                self.process.halt().await;
            }
            Mishap::Crashes(status) => {
                self.process.send(Event::Exited { code: Some(status), signal: None });
                self.process.halt().await;
            }
            Mishap::SendsGarbage => self.process.post(Mail::Garbled("expected value at line 1".into())),
            Mishap::Freezes => self.process.halt().await,
            Mishap::Hangs => {}
        }
        std::future::pending().await
    }
}
