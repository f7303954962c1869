//! Globs that cover the whole text and know only `*` and `?`.

pub fn matches(glob: &str, text: &str) -> bool {
    let (glob, text) = (glob.as_bytes(), text.as_bytes());
    // In a long list, this rules out most globs that begin with a star.
    if glob.last().is_some_and(|last| !b"*?".contains(last) && text.last() != Some(last)) {
        return false;
    }
    let next_character =
        |at: usize| at + 1 + text[at + 1..].iter().take_while(|b| **b >> 6 == 0b10).count();
    let (mut in_glob, mut in_text) = (0, 0);
    // Where to resume if the latest star has to take one more character.
    let mut star = None;
    while in_text < text.len() {
        match glob.get(in_glob) {
            Some(b'*') if !glob[in_glob + 1..].iter().any(|byte| b"*?".contains(byte)) => {
                return text[in_text..].ends_with(&glob[in_glob + 1..]);
            }
            Some(b'*') => {
                in_glob += 1;
                star = Some((in_glob, in_text));
            }
            Some(b'?') => (in_glob, in_text) = (in_glob + 1, next_character(in_text)),
            Some(byte) if *byte == text[in_text] => (in_glob, in_text) = (in_glob + 1, in_text + 1),
            _ => {
                let Some((after_star, taken_to)) = star else { return false };
                (in_glob, in_text) = (after_star, next_character(taken_to));
                star = Some((in_glob, in_text));
            }
        }
    }
    glob[in_glob..].iter().all(|byte| *byte == b'*')
}
