//! Edits to a command line, to config files and to sources, and the patch that they add up to. It needs no PyTorch.

pub mod choices;
pub mod config;
pub mod patch;
pub mod plan;
pub mod shell;
