//! Tells what a machine has made up, such as a token or a hash, from the words that people put into paths.

/// Anything shorter is no secret, and too short to judge.
const SHORTEST: usize = 6;
/// Letters of one case with no break.
const LONGEST_WORD: usize = 19;
/// In a row.
const MOST_CONSONANTS: usize = 5;
const MOST_CONSONANTS_IN_HUMP: usize = 3;
/// A UUID or a hash may happen to have its digits in one place.
const SHORTEST_HEX: usize = 12;
/// Chance makes many humps of two letters.
const SHORT_WORDS: [&[u8; 2]; 16] = [
    b"an", b"as", b"at", b"by", b"do", b"id", b"in", b"is", b"me", b"my", b"no", b"of", b"on", b"or", b"to",
    b"up",
];

pub fn is_token(text: &str) -> bool {
    let text = text.as_bytes();
    // Most segments are such, and every request comes this way.
    let is_short_word = text.len() < 2 * SHORTEST && text.iter().all(u8::is_ascii_lowercase);
    if text.len() < SHORTEST || is_short_word {
        return false;
    }
    if text.len() >= SHORTEST_HEX && text.iter().all(|byte| byte.is_ascii_hexdigit() || *byte == b'-') {
        return true;
    }
    let mut parts = text.split(|byte| !byte.is_ascii_alphanumeric());
    if text.iter().any(u8::is_ascii_uppercase) && text.iter().any(u8::is_ascii_lowercase) {
        // Tokens have dashes and underscores anywhere, so the parts are judged together.
        return !is_camel_case(text) || parts.any(has_scattered_digits);
    }
    parts.any(|part| part.len() > LONGEST_WORD || has_scattered_digits(part) || is_unspeakable(part))
}

/// As in `4f1c9a`, and not in `i18n` or `oauth2callback`.
fn has_scattered_digits(part: &[u8]) -> bool {
    part.windows(2).filter(|pair| pair[0].is_ascii_digit() != pair[1].is_ascii_digit()).count() > 2
}

fn is_vowel(letter: &u8) -> bool {
    matches!(letter.to_ascii_lowercase(), b'a' | b'e' | b'i' | b'o' | b'u' | b'y')
}

/// A short one may be an abbreviation, such as `htmlpdf`.
fn is_unspeakable(word: &[u8]) -> bool {
    let mut consonants = word.split(|byte| is_vowel(byte) || byte.is_ascii_digit());
    word.len() >= 2 * SHORTEST && consonants.any(|run| run.len() > MOST_CONSONANTS)
}

/// Whether its humps are words, as in `getUserById`. One may be an abbreviation or a number, and few may be short.
fn is_camel_case(text: &[u8]) -> bool {
    // A version at the end says nothing.
    let text = match text {
        [rest @ .., b'0'..=b'9'] => rest,
        _ => text,
    };
    let (mut humps, mut odd, mut start) = (0, 0, 0);
    for end in 1..=text.len() {
        if end < text.len() && !starts_hump(text, end) {
            continue;
        }
        let hump = &text[start..end];
        start = end;
        if hump[0].is_ascii_alphanumeric() {
            humps += 1;
            odd += usize::from(!is_word(hump));
        }
    }
    odd <= 1 && humps * 5 <= text.len() * 2
}

fn is_word(hump: &[u8]) -> bool {
    if hump.len() <= 2 {
        return SHORT_WORDS.iter().any(|word| hump.eq_ignore_ascii_case(*word));
    }
    hump[1].is_ascii_lowercase()
        && hump.iter().any(is_vowel)
        && hump.split(is_vowel).all(|run| run.len() <= MOST_CONSONANTS_IN_HUMP)
}

fn starts_hump(text: &[u8], at: usize) -> bool {
    let (before, here) = (text[at - 1], text[at]);
    match here {
        b'a'..=b'z' => !before.is_ascii_alphabetic(),
        // The `K` of `APIKey`.
        b'A'..=b'Z' => !before.is_ascii_uppercase() || text.get(at + 1).is_some_and(u8::is_ascii_lowercase),
        b'0'..=b'9' => !before.is_ascii_digit(),
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_no_tokens() {
        let words = "notifications password_reset two-factor-authentication getUserById DescribeInstances OAuth2 \
            oauth2callback getAPIKey WeatherForecast healthchecks CHANGELOG sign_in export-csv-v2 Main_Page \
            helloworld.Greeter GraphQL i18n-strings .well-known openid-configuration facade";
        let taken: Vec<_> = words.split(' ').filter(|word| is_token(word)).collect();
        assert_eq!(taken, [""; 0]);
    }

    #[test]
    fn hardly_any_token_passes_for_a_word() {
        let (lower, digits) = ("abcdefghijklmnopqrstuvwxyz", "0123456789");
        let letters = lower.to_owned() + &lower.to_uppercase();
        let alphabets = [
            format!("{letters}{digits}-_"),
            format!("{lower}{digits}"),
            format!("{}234567", lower.to_uppercase()),
            format!("abcdef{digits}"),
            lower.to_owned(),
            letters,
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for alphabet in alphabets {
            let mut letter = || char::from(alphabet.as_bytes()[random.usize(..alphabet.len())]);
            let tokens = (0..5000).map(|_| (0..20).map(|_| letter()).collect::<String>());
            let missed: Vec<_> = tokens.filter(|token| !is_token(token)).collect();
            assert!(missed.len() <= 10, "{} such as {}", missed.len(), missed[0]);
        }
    }
}
