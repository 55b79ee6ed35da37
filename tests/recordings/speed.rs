//! The rule for "faster", on simulated launches.

use stallcheck::diagnosis::speed::{self, Pairs, Speed};

const SCRIPTS: u64 = 4000;

/// How a machine disturbs a launch.
#[derive(Clone, Copy, Debug)]
struct Noise {
    /// The standard deviation of a launch's logarithm, or the factor between the ends of an even spread.
    scatter: Scatter,
    /// The most that the machine slows from one launch to the next, steadily and by chance.
    drift: f64,
    /// The share of launches that take two to four times as long.
    outliers: f64,
}

#[derive(Clone, Copy, Debug)]
enum Scatter {
    Normal(f64),
    Even(f64),
    /// Either fast or slow, as a step is with glibc's allocator.
    TwoSpeeds(f64),
}

/// Launches in the order that the judge makes them, until it has enough.
fn launches(gain: f64, noise: Noise, seed: u64) -> Pairs {
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut level, slope) = (0.0, noise.drift * (2.0 * random.f64() - 1.0));
    let mut launch = |seconds: f64| {
        level += slope + noise.drift * (2.0 * random.f64() - 1.0);
        let scatter = match noise.scatter {
            Scatter::Normal(deviation) => deviation * ((0..12).map(|_| random.f64()).sum::<f64>() - 6.0),
            Scatter::Even(factor) => factor.ln() * random.f64(),
            Scatter::TwoSpeeds(factor) => factor.ln() * f64::from(random.u8(0..2)) + 0.1 * random.f64(),
        };
        seconds * (level + scatter).exp() * if random.f64() < noise.outliers { 2.0 + 2.0 * random.f64() } else { 1.0 }
    };
    let mut pairs = Pairs::default();
    while !pairs.are_enough() {
        let is_reversed = pairs.0.len() % 2 == 1;
        let (first, second) =
            if is_reversed { (launch(1.0 / gain), launch(1.0)) } else { (launch(1.0), launch(1.0 / gain)) };
        pairs.0.push(if is_reversed { (second, first) } else { (first, second) });
    }
    pairs
}

fn share(gain: f64, noise: Noise, holds: impl Fn(&Pairs) -> bool) -> f64 {
    let found = (0..SCRIPTS).filter(|&seed| holds(&launches(gain, noise, seed))).count() as f64 / SCRIPTS as f64;
    println!("{gain}x, {noise:?}: {found:.3}");
    found
}

fn is(speed: Speed) -> impl Fn(&Pairs) -> bool {
    move |pairs| speed::decide(&pairs.speedup().unwrap()) == speed
}

#[test]
fn at_most_one_unchanged_script_in_twenty_is_called_faster_or_slower() {
    for scatter in [Scatter::Even(2.0), Scatter::TwoSpeeds(2.0), Scatter::Normal(0.35), Scatter::Normal(0.02)] {
        let noise = Noise { scatter, drift: 0.03, outliers: 0.05 };
        assert!(
            share(1.0, noise, is(Speed::Faster)) <= 0.05 && share(1.0, noise, is(Speed::Slower)) <= 0.05,
            "{noise:?}"
        );
    }
}

#[test]
fn a_true_gain_of_a_half_is_found_nine_times_in_ten_at_a_spread_of_a_fifth() {
    // From end to end, as far again on either side, and as a standard deviation.
    for (scatter, outliers) in
        [(Scatter::Even(1.2), 0.05), (Scatter::Even(1.2 / 0.8), 0.05), (Scatter::Normal(0.2), 0.0)]
    {
        let noise = Noise { scatter, drift: 0.03, outliers };
        assert!(share(1.5, noise, |pairs| speed::is_worthwhile(&pairs.speedup().unwrap())) >= 0.9, "{noise:?}");
    }
}

#[test]
fn the_interval_holds_the_true_gain_nineteen_times_in_twenty() {
    let noise = Noise { scatter: Scatter::Even(1.2), drift: 0.03, outliers: 0.05 };
    let holds =
        |pairs: &Pairs| speed::interval(&pairs.speedup().unwrap()).is_some_and(|(low, high)| low < 2.0 && 2.0 < high);
    assert!(share(2.0, noise, holds) >= 0.95);
}

#[test]
fn a_quiet_machine_needs_three_pairs() {
    let noise = Noise { scatter: Scatter::Normal(0.005), drift: 0.0, outliers: 0.0 };
    assert!(
        share(1.0, noise, |pairs| pairs.0.len() == 3) > 0.95 && share(2.0, noise, |pairs| pairs.0.len() == 3) > 0.95
    );
}
