//! Scales a Pascal VOC file. Only its numbers change.

use std::path::Path;

use roxmltree::{Document, Node};

use super::Doubt;
use crate::resize::raster::Size;
use crate::resize::sizes::Sizes;

/// 0 for an element that holds a horizontal length or place, and 1 for a vertical one.
pub fn axis(element: Node) -> Option<usize> {
    match (element.parent_element()?.tag_name().name(), element.tag_name().name()) {
        ("size", "width") | ("bndbox", "xmin" | "xmax") | ("point" | "pt", "x") => Some(0),
        ("size", "height") | ("bndbox", "ymin" | "ymax") | ("point" | "pt", "y") => Some(1),
        _ => None,
    }
}

/// `None` if it is no VOC file.
pub fn scale(path: &Path, document: &Document, sizes: &Sizes) -> Result<Option<Vec<u8>>, Doubt> {
    let root = document.root_element();
    if !root.has_tag_name("annotation") || !root.descendants().any(|node| axis(node).is_some()) {
        return Ok(None);
    }
    let side = |name| child(root, "size").and_then(|size| value(child(size, name)?)).filter(|side| *side >= 1.0);
    let stated =
        side("width").zip(side("height")).map(|(width, height)| Size { width: width as u32, height: height as u32 });
    let own_name = path.file_name().unwrap_or_default().to_string_lossy();
    let named = child(root, "filename").and_then(|name| name.text()).unwrap_or_default().trim();
    let found = sizes.change_of(if sizes.has_stem_of(path) { &own_name } else { named }, stated)?;
    let scale = found.ok_or("holds VOC boxes for an image that is not in this folder")?.scale();

    let (source, mut scaled, mut copied) = (document.input_text(), String::new(), 0);
    for (element, axis) in root.descendants().filter_map(|node| Some((node, axis(node)?))) {
        let Some(text) = element.first_child().filter(|_| scale != [1.0; 2]) else { continue };
        let old = value(element).ok_or_else(|| format!("has a <{}> that is no number", element.tag_name().name()))?;
        scaled += &source[copied..text.range().start];
        // Scripts read these with int().
        scaled += &match source[text.range()].contains('.') {
            true => format!("{:.3}", old * scale[axis]),
            false => whole(element, old, scale[axis]).to_string(),
        };
        copied = text.range().end;
    }
    Ok(Some((scaled + &source[copied..]).into_bytes()))
}

/// Rounded so that places still count from 1, and no box is left without an extent.
fn whole(element: Node, old: f64, scale: f64) -> f64 {
    let rounded = |old: f64| (old * scale).round().max(old.min(1.0));
    let name = element.tag_name().name();
    let other = if name.ends_with("min") { name.replace("min", "max") } else { name.replace("max", "min") };
    let other = element.parent().and_then(|parent| value(child(parent, &other)?)).unwrap_or(old);
    let (low, high) = (old.min(other), old.max(other));
    if low == high || rounded(low) != rounded(high) {
        return rounded(old);
    }
    // It grows towards the corner at which the numbers start, so it stays inside the image.
    let new_low = (rounded(low) - 1.0).max(low.min(1.0));
    if old == low { new_low } else { new_low + 1.0 }
}

fn child<'a, 'i>(parent: Node<'a, 'i>, name: &str) -> Option<Node<'a, 'i>> {
    parent.children().find(|node| node.has_tag_name(name))
}

fn value(element: Node) -> Option<f64> {
    element.text()?.trim().parse().ok()
}
