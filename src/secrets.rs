//! Finds passwords, keys and tokens: by the name that they are given under, and by how they look.

use std::ops::Range;
use std::sync::LazyLock;

use heck::ToSnakeCase;
use regex_lite::Regex;

pub const HIDDEN: &str = "***";

pub fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the patterns for redaction are valid")
}

/// Shorter ones would match inside ordinary words and numbers.
const SHORTEST_REPEATED: usize = 4;
const SHORTEST_IN_ENVIRONMENT: usize = 8;
const LINES_AFTER_MENTION: usize = 3;

/// A name with one of these anywhere in it is a secret's.
const SECRET_WORDS: [&str; 13] = [
    "secret",
    "password",
    "passwd",
    "passphrase",
    "pwd",
    "pw",
    "credential",
    "credentials",
    "creds",
    "authorization",
    "cookie",
    "webhook",
    "dsn",
];
/// A name that ends in one of these may be a secret's, or that of a dictionary's key or a tokenizer's token.
const DOUBTFUL_WORDS: [&str; 10] = ["key", "keys", "token", "auth", "pass", "api", "pat", "sig", "signature", "login"];
/// Before a doubtful word, these remove the doubt.
const CREDENTIAL_KINDS: &str = "api|access|auth|private|bearer|refresh|session|client|account|license|bot|sas|db|smtp\
    |hf|hub|huggingface|wandb|comet|neptune|mlflow|clearml|openai|github|gitlab|slack|telegram|kaggle|aws|azure|gcp";
/// A name that ends in one of these is about a secret, and holds none.
const HARMLESS_ENDINGS: [&str; 12] =
    ["file", "path", "dir", "name", "env", "var", "len", "length", "size", "dim", "prompt", "stdin"];
/// Their values are long and random, and no secret.
const IDENTIFIER_WORDS: [&str; 14] = [
    "id", "uuid", "run", "name", "resume", "commit", "rev", "revision", "version", "sha", "sha256", "hash", "md5",
    "checksum",
];

static CREDENTIAL: LazyLock<Regex> = LazyLock::new(|| {
    regex(&format!(r"(?:^|_)(?:{CREDENTIAL_KINDS})_?(?:key|token|pass|api|auth)(?:_|$)|^token$|(?:password|secret)$"))
});
/// A name and what parts it from its value: in a flag, an assignment, a header, JSON, YAML, a repr or a table.
static NAME: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r#"([\w.+-]*?[\w+-])(\\*["']?\]?(?:: *[\w.\[\]]+ *= *| \(\w+\): *|[^\S\n]*(?:[|│┃║]|\.{3,}|[-=]>|·+)[ \t:=]*|\s*[=:]\s*|["'],\s*|\s+))"#,
    )
});
/// The value is in whichever group matches.
static VALUE: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r#"^\[?(?:\\+"([^"\\]*)|(?:\w+\(|[br])?"((?:[^"\\]|\\.)*)|(?:\w+\(|[br])?'([^']*)|(?i:(?:bearer|basic|token|bot) +)?([^\s'"]+))"#,
    )
});
/// Each has the secret as its first group.
static SHAPES: LazyLock<[Regex; 12]> = LazyLock::new(|| {
    [
        r"://([^/\s]*|[^/\s:]*:\S*)@",
        r#"://[^\s?]*\?([^\s'"]+)"#,
        r#"(?i)://(?:[\w.-]*hook[\w.-]*|[^\s'"]*?/\w*hooks?\w*)/([^\s'"]+)"#,
        r"(?i)<\w*(?:password|secret|api_?key|token)>([^<]+)",
        r"\w:([^\s:@]+)@tcp\(",
        r"(?i)\bbearer\s+([\w.~+/=-]{8,})",
        r"\b((?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[a-z]-|wandb_v\d_|AIza|AKIA|ASIA|eyJ)[\w.-]{16,})",
        r"(?:\b|bot)(\d{6,}:[\w-]{30,})",
        r"(?s)(-----BEGIN [A-Z ]*PRIVATE KEY.*)",
        r#"(?i)\bcookie: *([^'"\n]+)"#,
        // For most programs -p is a port or a folder's parents.
        r#"\b(?:sshpass|mysql\w*|login)\b[^\n;|&]*? -p ?['"]?([^\s'"]+)"#,
        r#"(?i)(?:auth|login|credentials)\w*['"]?\s*[=:]?\s*\(\s*['"][^'"]*['"],\s*['"]([^'"]+)"#,
    ]
    .map(regex)
});
/// A call that may take a password by position, as a traceback quotes it.
static LOGIN: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?i)(?:connect|login|auth|credential|client|ftp)\w*\(([^)\n]*)"));
static LITERAL: LazyLock<Regex> = LazyLock::new(|| regex(r#"['"]([^'"]*)['"]"#));
/// Words after which a secret may follow, in a layout of any kind.
static MENTION: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"(?i)passw|secret|credential|\btoken\b|(?:api|auth|access|hf)[ _-]?(?:key|token)|\blogin\b|redis-cli")
});
/// With what may join it to a path or a file's name.
static WORD: LazyLock<Regex> = LazyLock::new(|| regex(r"[\w!#$%^&+./\\-]{8,}"));
/// A long run that is no part of a path or a file's name, with the word before it.
static LONG_RUN: LazyLock<Regex> =
    LazyLock::new(|| regex(r#"(?:^|([\w.-]*)[\s=:,'"(\[{]+)([A-Za-z0-9][A-Za-z0-9+/]{23,}=*)([\w.-]?)"#));
/// `image`, `val/loss`, `inputIds`, `<|endoftext|>`, `layer4.0`: words and small numbers.
static ORDINARY: LazyLock<Regex> = LazyLock::new(|| {
    let word = r"(?:[A-Z]?[a-z]{1,14}(?:[A-Z][a-z]{2,12})*|[A-Z]{1,12})\d{0,3}[a-z]?|\d{1,6}";
    regex(&format!(r"^[^A-Za-z0-9]*(?:(?:{word})(?:[^A-Za-z0-9]+|$))*$"))
});
static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?i)^(?:true|false|none|null|yes|no|is|not|value|[|>]-?|[\d.]{0,3}|\*+|<.*>|\[\w+\]|\$\w+|\$\{.*\}|\$\(.*|--\S*)$",
    )
});

/// The secrets that a run was given, which go wherever they turn up.
#[derive(Debug, Clone, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn of(command: &[String], environment: impl Iterator<Item = (String, String)>) -> Secrets {
        let mut known = Vec::new();
        for (word, ranges) in command.iter().zip(in_command(command)) {
            known.extend(ranges.into_iter().map(|range| word[range].to_owned()));
        }
        for (name, value) in environment.filter(|(name, _)| name != "PWD") {
            let is_long = value.len() >= SHORTEST_IN_ENVIRONMENT;
            known.extend(secret_part(&name, &value).filter(|_| is_long).map(|range| value[range].to_owned()));
        }
        known.retain(|secret| secret.len() >= SHORTEST_REPEATED);
        Secrets(known)
    }

    /// Those of this process's own command line and environment.
    pub fn given() -> Secrets {
        let command: Vec<String> = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
        Secrets::of(&command, environment())
    }

    pub fn hide(&self, text: &str) -> String {
        self.hide_with(text, in_text(text))
    }

    /// Line by line, so that it stays a patch.
    pub fn hide_in_patch(&self, patch: &str) -> String {
        let hide = |line: &str| match line.split_at_checked(1) {
            Some((mark, rest)) if !line.starts_with("--- a/") && !line.starts_with("+++ b/") => {
                mark.to_owned() + &self.hide(rest)
            }
            _ => line.to_owned(),
        };
        Secrets::default().hide_with(patch, after_mentions(patch)).split_inclusive('\n').map(hide).collect()
    }

    /// A value may stand on a later line than its name.
    pub fn hide_in_lines(&self, lines: &[String]) -> Vec<String> {
        self.hide(&lines.join("\n")).lines().map(String::from).collect()
    }

    pub fn hide_in_command(&self, command: &[String]) -> Vec<String> {
        command.iter().zip(in_command(command)).map(|(word, ranges)| self.hide_with(word, ranges)).collect()
    }

    fn hide_with(&self, text: &str, mut ranges: Vec<Range<usize>>) -> String {
        for secret in &self.0 {
            ranges.extend(text.match_indices(secret).map(|(at, _)| at..at + secret.len()));
        }
        ranges.sort_by_key(|range| range.start);
        let (mut hidden, mut copied) = (String::new(), 0);
        for range in ranges {
            if range.start > copied || hidden.is_empty() {
                hidden += &text[copied..range.start];
                hidden += HIDDEN;
            }
            copied = copied.max(range.end);
        }
        hidden + &text[copied..]
    }
}

pub fn environment() -> impl Iterator<Item = (String, String)> {
    std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
}

/// For each word. A word is one value whatever it holds, and its name may be the word before.
fn in_command(command: &[String]) -> Vec<Vec<Range<usize>>> {
    let mut found = Vec::new();
    for (index, word) in command.iter().enumerate() {
        let before = command[..index].last().map_or("", String::as_str);
        let mut ranges = in_text(word);
        if names_an_identifier(before) {
            ranges.retain(|range| range.len() < word.len() || is_known_shape(word));
        }
        if stands_alone_as_name(before) {
            ranges.extend(secret_part(before, word));
        }
        if let Some((name, value)) = word.split_once('=').filter(|(name, _)| name.starts_with('-') && is_name(name)) {
            ranges.extend(secret_part(name, value).map(|range| shifted(range, name.len() + 1)));
        }
        found.push(ranges);
    }
    found
}

fn in_text(text: &str) -> Vec<Range<usize>> {
    let shaped = SHAPES.iter().flat_map(|shape| shape.captures_iter(text));
    let mut ranges: Vec<Range<usize>> = shaped.filter_map(|found| Some(found.get(1)?.range())).collect();
    for found in LONG_RUN.captures_iter(text) {
        let is_identifier = found.get(1).is_some_and(|before| names_an_identifier(before.as_str()));
        if found[3].is_empty() && !is_identifier && looks_random(&found[2]) {
            ranges.extend(found.get(2).map(|run| run.range()));
        }
    }
    for arguments in LOGIN.captures_iter(text).filter_map(|found| found.get(1)) {
        let literals = LITERAL.captures_iter(arguments.as_str()).filter_map(|found| found.get(1));
        let odd = literals
            .filter(|literal| !ORDINARY.is_match(literal.as_str()) && !literal.as_str().contains(['/', '=', ' ']));
        ranges.extend(odd.map(|literal| shifted(literal.range(), arguments.start())));
    }
    for found in NAME.captures_iter(text) {
        let (name, after) = (&found[1], found.get(0).map_or(0, |whole| whole.end()));
        // In a sentence, the word after "password" is none.
        let gap = found[2].trim_start_matches(['\'', '"', '\\']);
        let before = text[..after - found[0].len()].rsplit('\n').next().unwrap_or_default();
        let is_whole_line = !before.contains(char::is_alphanumeric)
            && text[after..].lines().next().is_some_and(|rest| !rest.trim().contains(' '));
        let is_paired = gap.contains(['=', ':']) || (!gap.contains('\n') && (gap != " " || is_whole_line));
        if is_paired || (stands_alone_as_name(name) && !gap.contains('\n')) {
            let secret = value_at(text, after)
                .and_then(|value| secret_part(name, &text[value.clone()]).map(|range| shifted(range, value.start)));
            ranges.extend(secret);
        }
    }
    ranges.extend(after_mentions(text));
    ranges.retain(|range| !range.is_empty());
    ranges
}

/// What looks like a password in the rest of a line that speaks of one, and in the next few.
fn after_mentions(text: &str) -> Vec<Range<usize>> {
    let mut ranges = Vec::new();
    for mention in MENTION.find_iter(text) {
        let rest = &text[mention.end()..];
        let near = &rest[..rest.match_indices('\n').nth(LINES_AFTER_MENTION).map_or(rest.len(), |(at, _)| at)];
        for word in WORD.find_iter(near).filter(|word| word.start() > 0) {
            let bare = word.as_str().trim_end_matches('.');
            let is_mixed = bare.contains(char::is_numeric) && bare.contains(char::is_alphabetic);
            if is_mixed && !bare.contains(['/', '\\', '.']) && !ORDINARY.is_match(bare) {
                ranges.push(shifted(word.start()..word.start() + bare.len(), mention.end()));
            }
        }
    }
    ranges
}

fn value_at(text: &str, at: usize) -> Option<Range<usize>> {
    let found = VALUE.captures(&text[at..])?;
    let mut value = shifted(found.iter().skip(1).flatten().next()?.range(), at);
    // Unquoted inside brackets, as in a Hydra dictionary or a repr, it ends with its item.
    if found.get(4).is_some() && text[..at].contains(['{', '(']) {
        value.end = text[value.clone()].find([',', '}', ')']).map_or(value.end, |end| value.start + end);
    }
    Some(value)
}

fn shifted(range: Range<usize>, by: usize) -> Range<usize> {
    range.start + by..range.end + by
}

fn is_name(word: &str) -> bool {
    word.chars().all(|letter| letter.is_alphanumeric() || "_.+-".contains(letter))
}

/// `--token`, `WANDB.API_KEY` or `api_key`, unlike a word of a sentence or a file's name.
fn stands_alone_as_name(word: &str) -> bool {
    let is_file = [".py", ".sh", ".txt", ".json", ".yaml", ".yml", "."].iter().any(|end| word.ends_with(end));
    let is_marked = word.starts_with('-') || word.contains(['.', '_']) || !word.contains(char::is_lowercase);
    is_name(word) && is_marked && !is_file
}

fn names_an_identifier(name: &str) -> bool {
    name.to_snake_case().rsplit('_').next().is_some_and(|last| IDENTIFIER_WORDS.contains(&last))
}

fn is_known_shape(word: &str) -> bool {
    SHAPES.iter().any(|shape| shape.is_match(word))
}

/// What of the value is secret, given its name.
fn secret_part(name: &str, value: &str) -> Option<Range<usize>> {
    let name = name.to_snake_case();
    let last = name.rsplit('_').next()?;
    if PLACEHOLDER.is_match(value) || HARMLESS_ENDINGS.contains(&last) || value.starts_with('{') {
        return None;
    }
    let is_path = ["/", "./", "~/"].iter().any(|start| value.starts_with(start)) && ORDINARY.is_match(value);
    let is_sure = name.split('_').any(|word| SECRET_WORDS.contains(&word)) || CREDENTIAL.is_match(&name);
    let is_doubtful = DOUBTFUL_WORDS.contains(&last);
    // A URL's own secrets are found by their shape.
    if (is_sure && !is_path) || (is_doubtful && !ORDINARY.is_match(value) && !value.contains("://")) {
        return Some(0..value.len());
    }
    let (user, password) = value.split_once(':').filter(|_| ["user", "u", "auth", "login"].contains(&last))?;
    (is_name(&user.replace('@', "")) && !password.is_empty() && !password.starts_with(['\\', '/']))
        .then(|| user.len() + 1..value.len())
}

/// Long hexadecimal, or letters of both cases and digits in no order that words have.
fn looks_random(run: &str) -> bool {
    let has = |kind: fn(&char) -> bool| run.chars().any(|letter| kind(&letter));
    if run.chars().all(|letter| letter.is_ascii_hexdigit()) {
        return run.len() >= 32 && has(char::is_ascii_alphabetic);
    }
    // In words a small letter is mostly followed by another. In random text, less than half of the time.
    let small = run.as_bytes().windows(2).filter(|pair| pair.iter().all(u8::is_ascii_lowercase)).count();
    let is_mixed = has(char::is_ascii_lowercase) && has(char::is_ascii_uppercase) && has(char::is_ascii_digit);
    is_mixed && 5 * small < 2 * run.len() && !ORDINARY.is_match(run)
}
