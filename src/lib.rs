//! The inside of the `stallcheck` binary. It is a library only so that the tests and benchmarks can
//! reach it: nothing here is a public API.

pub mod cli;
pub mod diagnosis;
pub mod edit;
pub mod fix;
pub mod fixes;
pub mod images;
pub mod launch;
mod locks;
pub mod protocol;
pub mod recording;
pub mod report;
pub mod resize;
pub mod samplers;
pub mod secrets;
pub mod supervisor;
pub mod survey;
pub mod trainer;
pub mod units;
pub mod verify;
mod wrapping;
