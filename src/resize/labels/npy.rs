//! Tells a NumPy file with one class for each image from one that may hold a mask or points.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::numbers::BOX;

/// Whole numbers, truth values or text, in one dimension.
static FLAT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^.NUMPY(?s:.{1,8})\{'descr': '.([iubUS])\d+', 'fortran_order': \w+, 'shape': \((\d+),\)")
        .expect("valid")
});

pub fn holds_classes(head: &[u8], images: usize) -> bool {
    FLAT.captures(&String::from_utf8_lossy(head)).is_some_and(|found| {
        let length = found[2].parse().unwrap_or(usize::MAX);
        !matches!(&found[1], "i" | "u") || (length <= images && (length > 2 * BOX || length == images))
    })
}
