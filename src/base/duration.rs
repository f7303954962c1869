//! Lengths of time, written as for GNU `timeout`.

use std::time::Duration;

pub const EXPECTED: &str = "a time such as 90, 1.5, 600s, 10m or 1h";

/// Longer times are cut to this, so that adding one to a clock cannot overflow.
const CENTURY_S: f64 = 100.0 * 365.0 * 86_400.0;

pub fn parse(text: &str) -> Option<Duration> {
    let text = text.trim();
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit_s = match text[number.len()..].to_ascii_lowercase().as_str() {
        "ms" => 0.001,
        "" | "s" => 1.0,
        "m" | "min" => 60.0,
        "h" => 3600.0,
        "d" => 86_400.0,
        _ => return None,
    };
    let number: f64 = number.trim_end().parse().ok()?;
    (number >= 0.0 && number.is_finite())
        .then(|| Duration::from_secs_f64((number.abs() * unit_s).min(CENTURY_S)))
}

pub fn show(duration: Duration) -> String {
    format!("{}s", duration.as_millis() as f64 / 1000.0)
}
