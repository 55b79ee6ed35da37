//! Figures as people read them: ASCII only, and decimal megabytes, as disks are sold.

/// `512 B`, `8.0 MB`, `240 GB`.
pub fn bytes(bytes: f64) -> String {
    let mut value = bytes;
    let mut unit = "B";
    for larger in ["kB", "MB", "GB", "TB", "PB"] {
        if value.abs() < 999.5 {
            break;
        }
        value /= 1000.0;
        unit = larger;
    }
    let decimals = usize::from(unit != "B" && value.abs() < 9.95);
    format!("{value:.decimals$} {unit}")
}

/// `50 MB/s`.
pub fn bytes_per_second(rate: f64) -> String {
    format!("{}/s", bytes(rate))
}

/// `0.25 ms`, `850 ms`, `12.3 s`, `3m 35s`, `5h 02m`.
pub fn duration(seconds: f64) -> String {
    let milliseconds = seconds * 1000.0;
    // Each bound is where rounding would reach the next form.
    if seconds <= 0.0 {
        "0 ms".to_owned()
    } else if milliseconds < 0.995 {
        format!("{milliseconds:.2} ms")
    } else if milliseconds < 9.95 {
        format!("{milliseconds:.1} ms")
    } else if milliseconds < 999.5 {
        format!("{milliseconds:.0} ms")
    } else if seconds < 59.95 {
        format!("{seconds:.1} s")
    } else if seconds < 3599.5 {
        let whole = seconds.round() as u64;
        format!("{}m {:02}s", whole / 60, whole % 60)
    } else {
        let minutes = (seconds / 60.0).round() as u64;
        format!("{}h {:02}m", count(minutes / 60), minutes % 60)
    }
}

/// `71%` for 0.71.
pub fn percent(share: f64) -> String {
    // Through an integer, so that noise just below zero is not "-0%".
    format!("{}%", (share * 100.0).round() as i64)
}

/// `30,000`.
pub fn count(count: u64) -> String {
    match count {
        0..1000 => count.to_string(),
        _ => format!("{},{:03}", self::count(count / 1000), count % 1000),
    }
}

/// A rate to two significant figures, which is all that a short measurement supports.
pub fn rounded(rate: f64) -> String {
    if rate < 9.95 {
        return format!("{rate:.*}", if rate < 0.995 { 2 } else { 1 });
    }
    let step = 10f64.powf(rate.log10().floor() - 1.0);
    count(((rate / step).round() * step).round() as u64)
}

/// `2`, `0.5`.
pub fn decimal(value: f64) -> String {
    format!("{value:.1}").trim_end_matches(".0").to_owned()
}

/// `1 core`, `2.5 cores`.
pub fn counted(value: f64, thing: &str) -> String {
    let number = decimal(value);
    format!("{number} {thing}{}", if number == "1" { "" } else { "s" })
}

pub fn capitalised(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().map(|first| first.to_uppercase().chain(letters).collect()).unwrap_or_default()
}

/// `3.4x`, `12x`.
pub fn speedup(factor: f64) -> String {
    let decimals = usize::from(factor < 9.95);
    format!("{factor:.decimals$}x")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_decimal_and_never_round_up_to_a_thousand() {
        assert_eq!(
            [0.0, 999.0, 999.6, 8e6, 9.96e6, 2.4e11].map(bytes).join("|"),
            "0 B|999 B|1.0 kB|8.0 MB|10 MB|240 GB"
        );
        assert_eq!(bytes_per_second(5e7), "50 MB/s");
    }

    #[test]
    fn durations_carry_into_the_next_unit() {
        assert_eq!(
            [0.0, 0.00025, 0.0039, 0.85, 0.9999, 12.34, 59.99, 215.0, 3599.9, 18120.0].map(duration).join("|"),
            "0 ms|0.25 ms|3.9 ms|850 ms|1.0 s|12.3 s|1m 00s|3m 35s|1h 00m|5h 02m"
        );
    }

    #[test]
    fn shares_counts_and_factors() {
        assert_eq!([0.714, -0.001].map(percent), ["71%", "0%"]);
        assert_eq!([7, 30_000, 1_002_003].map(count), ["7", "30,000", "1,002,003"]);
        assert_eq!([3.44, 12.4].map(speedup), ["3.4x", "12x"]);
    }
}
