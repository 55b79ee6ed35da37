//! Decides what becomes of a file that is not made smaller: it is copied, its coordinates are scaled, or it stops the run.

mod coco;
mod names;
mod npy;
mod numbers;
mod positions;
mod run_lengths;
mod text;
mod trees;
mod voc;

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

pub use positions::ids_in;

use super::sizes::Sizes;

/// Prose, code, sound, and the label cache of Ultralytics, which checks the files' sizes itself.
const HOLD_NO_LABELS: &str = "md rst html htm pdf doc docx rtf tex bib cff url log py pyc ipynb sh bat m r c cpp h \
    wav mp3 flac ogg cache md5 sha1 sha256";
const NOTICES: [&str; 7] = ["readme", "license", "licence", "copying", "citation", "thumbs.db", "desktop.ini"];
/// Enough to tell text from other bytes.
const HEAD_BYTES: u64 = 4096;

pub enum Labels {
    /// Nothing in the file depends on the size of an image.
    StillFit,
    /// Its content for the resized images.
    Scaled(Vec<u8>),
    /// Why it may not fit them, as the rest of a sentence about the file.
    MayNotFit(String),
}

/// Why a file may not fit the resized images.
type Doubt = String;

/// The file's first bytes, unless its name shows that it holds no labels.
fn head(path: &Path) -> io::Result<Option<Vec<u8>>> {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
    let is_notice = name.starts_with('.') || NOTICES.iter().any(|notice| name.starts_with(notice));
    let is_palette = ["labelmap", "label_colo", "colormap", "palette"].iter().any(|start| name.starts_with(start));
    if is_notice || is_palette || HOLD_NO_LABELS.split_whitespace().any(|known| known == extension) {
        return Ok(None);
    }
    let mut head = Vec::new();
    File::open(path)?.take(HEAD_BYTES).read_to_end(&mut head)?;
    Ok(Some(head))
}

fn is_binary(head: &[u8]) -> bool {
    encoding_rs::UTF_8.decode(head).0.contains(|letter: char| letter < '\x08')
}

/// Why a file beside so many recordings may not fit them once they are resampled. `ids` are the numbers in their names.
pub fn judge_for_audio(path: &Path, recordings: usize, ids: &HashSet<u64>) -> io::Result<Option<Doubt>> {
    Ok(match head(path)?.filter(|head| !npy::holds_classes(head, recordings)) {
        Some(head) if is_binary(&head) => Some("is neither text nor audio, and may hold positions in samples".into()),
        Some(_) => positions::doubt(&encoding_rs::UTF_8.decode(&fs::read(path)?).0, ids),
        None => None,
    })
}

pub fn judge(path: &Path, sizes: &Sizes) -> io::Result<Labels> {
    let Some(head) = head(path)?.filter(|head| !npy::holds_classes(head, sizes.count())) else {
        return Ok(Labels::StillFit);
    };
    if is_binary(&head) {
        let doubt = "is neither text nor an image that can be resized, and may hold masks or coordinates";
        return Ok(Labels::MayNotFit(doubt.into()));
    }
    let bytes = fs::read(path)?;
    let (text, encoding, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
    Ok(match scale(path, &text, sizes) {
        Ok(None) => Labels::StillFit,
        Ok(Some(_)) if is_damaged || encoding != encoding_rs::UTF_8 => {
            Labels::MayNotFit("holds pixel coordinates, which are scaled only in a file that is saved as UTF-8".into())
        }
        Ok(Some(scaled)) => Labels::Scaled(scaled),
        Err(doubt) => Labels::MayNotFit(doubt),
    })
}

/// `None` for a file that needs no scaling.
fn scale(path: &Path, text: &str, sizes: &Sizes) -> Result<Option<Vec<u8>>, Doubt> {
    let mut numbers = numbers::Numbers::new(sizes.count());
    let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
    let mut scaled = None;
    if let Some(file) = coco::File::parse(text) {
        scaled = file.scale(sizes, &mut numbers)?;
    } else if let Ok(document) = roxmltree::Document::parse_with_options(text.trim_start(), options) {
        scaled = voc::scale(path, &document, sizes)?;
        trees::read_xml(document.root_element(), scaled.is_some(), &mut numbers);
    } else if !trees::read_json_text(text, &mut numbers) {
        text::read(path, text, sizes, &mut numbers);
    }
    numbers.doubt().map_or(Ok(scaled), Err)
}
