//! A number with its noun.

/// "1 GPU", "2 GPUs".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
