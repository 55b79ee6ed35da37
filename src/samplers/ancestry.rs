//! Which processes descend from one.

use std::collections::HashMap;

/// `root` and all below it, parents first, from (child, parent) pairs.
pub fn descendants(root: u32, parents: impl Iterator<Item = (u32, u32)>) -> Vec<u32> {
    let mut children: HashMap<u32, Vec<u32>> = HashMap::new();
    // Windows reuses ids, so a process can appear to descend from its own child.
    for (child, parent) in parents.filter(|&(child, _)| child != root) {
        children.entry(parent).or_default().push(child);
    }
    let (mut tree, mut next) = (vec![root], 0);
    while let Some(pid) = tree.get(next) {
        let below = children.remove(pid).unwrap_or_default();
        tree.extend(below);
        next += 1;
    }
    tree
}
