//! The diagnosis has no words, and the docs know every cause.

use std::path::Path;

use regex_lite::Regex;
use stallcheck::diagnosis::causes::CauseId;
use strum::IntoEnumIterator;

/// Strings of more than one word, and any means of building one. Names from Python's source are single words.
fn words_in(source: &str) -> Vec<&str> {
    let tokens =
        Regex::new(r#"(?s)//[^\n]*|'(?:[^'\\]|\\.)'|"(?:[^"\\]|\\.)*"|\b(?:format!|write!|units::|report::)"#).unwrap();
    let prose = Regex::new(r#"[A-Za-z][,.:;]? +[A-Za-z]"#).unwrap();
    let is_wording = |token: &&str| match token.as_bytes()[0] {
        b'/' | b'\'' => false,
        b'"' => prose.is_match(token),
        _ => true,
    };
    let product = source.split("#[cfg(test)]").next().unwrap();
    tokens.find_iter(product).map(|token| token.as_str()).filter(is_wording).collect()
}

#[test]
fn the_diagnosis_holds_no_sentence() {
    let sample = "// A \"quoted remark\".\nlet ('\"', a) = (\"np.load(\", \"Use more workers.\", format!(\"{a}\"));";
    assert_eq!(words_in(sample), ["\"Use more workers.\"", "format!"]);

    let entries = walkdir::WalkDir::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("src/diagnosis"));
    let files: Vec<_> = entries.into_iter().map(Result::unwrap).filter(|entry| entry.file_type().is_file()).collect();
    assert!(!files.is_empty());
    for file in files {
        let source = std::fs::read_to_string(file.path()).unwrap();
        assert_eq!(words_in(&source), [""; 0], "in {}: words belong in src/report/wording", file.path().display());
    }
}

#[test]
fn the_docs_list_every_cause_and_no_other() {
    let row = Regex::new(r"(?m)^\| `(\w+)` \|").unwrap();
    let page = include_str!("../../docs/causes.md");
    let mut listed: Vec<&str> = row.captures_iter(page).map(|row| row.get(1).unwrap().as_str()).collect();
    let mut ids: Vec<&str> = CauseId::iter().map(<&str>::from).collect();
    listed.sort_unstable();
    ids.sort_unstable();
    assert_eq!(listed, ids);
}
