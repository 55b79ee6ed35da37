//! Finds the numbers in tables and in other lines of text.

use std::path::Path;

use super::names::{Meaning, meaning};
use super::numbers::{BOX, Numbers, POINT};
use super::trees;
use crate::images::folder::has_image_extension;
use crate::resize::sizes::Sizes;

const SEPARATORS: [u8; 5] = *b" ,|;\t";
/// Titles and comments may come before a table's header.
const LINES_BEFORE_HEADER: usize = 30;
/// With this many words a line is prose, in which two numbers may meet by chance.
const PROSE: usize = 4;
/// A larger number in a column of its own is an id or a time.
const LARGEST_COORDINATE: f64 = 100_000.0;

pub fn read(path: &Path, text: &str, sizes: &Sizes, numbers: &mut Numbers) {
    let lines = Vec::from_iter(text.split(['\r', '\n']).map(str::trim_end).filter(|line| !line.is_empty()));
    let is_yaml = path.extension().is_some_and(|found| ["yaml", "yml"].iter().any(|y| found.eq_ignore_ascii_case(y)));
    match Header::find(&lines) {
        Some(header) if !is_yaml => {
            lines[..header.line].iter().for_each(|line| scan("", line, BOX, numbers));
            header.read_rows(&lines[header.line + 1..], numbers);
        }
        _ if let Some(matrix) = matrix(&lines) => numbers.add("homography", &matrix, POINT),
        // The numbers of one image may have a line each.
        _ if is_yaml || sizes.has_stem_of(path) => scan("", text, POINT, numbers),
        _ => {
            let skipped =
                usize::from(path.extension().is_some_and(|kind| kind == "lst") || starts_with_ids(&lines, sizes));
            lines.iter().for_each(|line| scan_tokens("", &tokens(line), skipped, POINT, numbers));
        }
    }
}

struct Header {
    line: usize,
    separator: u8,
    names: Vec<String>,
}

impl Header {
    /// The last line without numbers or file names that has the most telling names.
    fn find(lines: &[&str]) -> Option<Header> {
        let early = lines.iter().enumerate().take(LINES_BEFORE_HEADER);
        let is_value = |token: &str| number(token).is_some() || has_image_extension(token.as_ref());
        let headers = early.filter(|(_, text)| !tokens(text).into_iter().any(is_value));
        let candidates = headers.flat_map(|(line, text)| {
            SEPARATORS.map(|separator| Header {
                line,
                separator,
                names: rows(text, separator).next().unwrap_or_default(),
            })
        });
        let telling = |header: &Header| header.names.iter().filter(|name| meaning(name) != Meaning::Unknown).count();
        let fits = |header: &Header| {
            let mut next =
                lines[header.line + 1..].iter().take(LINES_BEFORE_HEADER).flat_map(|line| rows(line, header.separator));
            header.names.len() > 1 && next.any(|row| row.len() == header.names.len())
        };
        candidates.filter(|header| telling(header) > 0 && fits(header)).max_by_key(telling)
    }

    fn read_rows(&self, lines: &[&str], numbers: &mut Numbers) {
        for row in rows(&lines.join("\n"), self.separator) {
            if row.len() != self.names.len() {
                scan("", &row.join(" "), POINT, numbers);
                continue;
            }
            // Neighbouring columns of unknown meaning may be a box's corners.
            let mut unnamed = Vec::new();
            for (column, (name, cell)) in self.names.iter().zip(&row).enumerate() {
                let is_index = column == 0 && (name.is_empty() || name.starts_with("Unnamed"));
                let alone = number(cell).or_else(|| number(&cell.replacen(',', ".", 1)).filter(|value| *value < 1.0));
                match alone.filter(|value| value.abs() < LARGEST_COORDINATE) {
                    _ if is_index && alone.is_some() => {}
                    Some(value) if numbers.meaning(name) == Meaning::Unknown => unnamed.push(value),
                    _ => {
                        numbers.add("", &std::mem::take(&mut unnamed), POINT);
                        read_cell(name, cell, numbers);
                    }
                }
            }
            numbers.add("", &unnamed, POINT);
        }
    }
}

fn rows(text: &str, separator: u8) -> impl Iterator<Item = Vec<String>> {
    let mut reader = csv::ReaderBuilder::new();
    reader.delimiter(separator).has_headers(false).flexible(true).trim(csv::Trim::All);
    reader.from_reader(text.as_bytes()).into_records().flatten().map(move |record| {
        record.iter().filter(|cell| separator != b' ' || !cell.is_empty()).map(String::from).collect()
    })
}

/// A cell of a table, or a string in JSON or XML.
pub fn read_cell(name: &str, cell: &str, numbers: &mut Numbers) {
    if matches!(numbers.meaning(name), Meaning::Measure | Meaning::Axis)
        && cell.starts_with(char::is_numeric)
        && number(cell).is_none()
    {
        // As in `12-30-200-220` and `120x80+12+30`.
        scan(name, &cell.replace(['-', '_', 'x', 'X', '+'], " "), POINT, numbers);
    } else if !(cell.starts_with('{') && trees::read_json_text(cell, numbers)) {
        scan(name, cell, POINT, numbers);
    }
}

/// Three or four rows of fractions, as of a homography or a camera.
fn matrix(lines: &[&str]) -> Option<Vec<f64>> {
    let row = |line: &&str| {
        tokens(line).into_iter().map(number).collect::<Option<Vec<f64>>>().filter(|row| matches!(row.len(), 3 | 4))
    };
    let values = matches!(lines.len(), 3 | 4).then(|| lines.iter().map(row).collect::<Option<Vec<_>>>())??.concat();
    values.iter().any(|value| value.abs() > 10.0 && value.fract() != 0.0).then_some(values)
}

/// Whether every line starts with its number or with that of an image.
fn starts_with_ids(lines: &[&str], sizes: &Sizes) -> bool {
    let firsts = lines.iter().filter_map(|line| tokens(line).first().copied());
    let firsts = Vec::from_iter(firsts.filter_map(|first| Some((first, number(first)?))));
    let counts_up = firsts.len() > 2 && firsts.windows(2).all(|pair| pair[1].1 == pair[0].1 + 1.0);
    !firsts.is_empty() && (counts_up || firsts.iter().all(|(first, _)| sizes.has_stem(first)))
}

fn scan(name: &str, text: &str, least: usize, numbers: &mut Numbers) {
    scan_tokens(name, &tokens(text), 0, least, numbers);
}

/// Hands on each run of numbers. One that follows `word:` or `word=` goes by that word.
fn scan_tokens(name: &str, tokens: &[&str], skipped: usize, least: usize, numbers: &mut Numbers) {
    let words = tokens.iter().filter(|token| number(token).is_none()).count();
    let least = if words >= PROSE.max(tokens.len() - words) { BOX } else { least };
    let (mut run, mut key, mut word) = (Vec::new(), None, "");
    // A number in a sentence says nothing about the sentence's column.
    let mut finish = |run: &mut Vec<f64>, key: Option<&str>| match key {
        Some(key) => numbers.add(key, &std::mem::take(run), POINT),
        None => numbers.add(if words == 0 { name } else { "" }, &std::mem::take(run), least),
    };
    for (position, token) in tokens.iter().enumerate() {
        match number(token) {
            Some(_) if position < skipped => {}
            Some(value) => run.push(value),
            None => {
                finish(&mut run, key);
                word = Some(token.trim_end_matches([':', '='])).filter(|word| !word.is_empty()).unwrap_or(word);
                key = token.ends_with([':', '=']).then_some(word);
            }
        }
    }
    finish(&mut run, key);
}

/// Whatever separates them. A time of day, a date and a share with a decimal comma each stay one.
fn tokens(text: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    for piece in text.split(|letter: char| letter.is_whitespace() || ";|\"'()[]{}<>".contains(letter)) {
        if is_share_with_comma(piece) {
            tokens.push(piece);
            continue;
        }
        for part in piece.split(',') {
            let is_time = part.starts_with(|letter: char| letter.is_ascii_digit()) && part.matches(':').count() < 3;
            let is_time = is_time && part.chars().all(|letter| !letter.is_alphabetic() || "TZ".contains(letter));
            match part.contains([':', '=']) && !is_time {
                true => tokens.extend(part.split_inclusive([':', '=']).map(without_mark)),
                false => tokens.push(part),
            }
        }
    }
    tokens.retain(|token| !matches!(*token, "" | "-"));
    tokens
}

/// `600:400:900:700` is four numbers.
fn without_mark(token: &str) -> &str {
    Some(token.trim_end_matches(':')).filter(|bare| number(bare).is_some()).unwrap_or(token)
}

fn is_share_with_comma(piece: &str) -> bool {
    let digits = piece.trim_start_matches('-').strip_prefix("0,");
    digits.is_some_and(|digits| !digits.is_empty() && digits.bytes().all(|digit| digit.is_ascii_digit()))
}

fn number(token: &str) -> Option<f64> {
    match is_share_with_comma(token) {
        true => token.replacen(',', ".", 1).parse().ok(),
        false => token.trim_end_matches("px").parse().ok().filter(|value: &f64| value.is_finite()),
    }
}
