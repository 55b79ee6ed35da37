//! Keeps the end of what a workload prints, however much that is.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::Duration;

const KEPT_BYTES: usize = 32 << 10;
const LINES_SHOWN: usize = 20;
const MAX_LINE_CHARACTERS: usize = 400;

pub struct Tail {
    bytes: Arc<Mutex<VecDeque<u8>>>,
    ended: mpsc::Receiver<()>,
}

impl Tail {
    /// With `show`, the output also goes to stderr as it comes.
    pub fn follow(mut output: impl Read + Send + 'static, show: bool) -> Tail {
        let (bytes, (running, ended)) = (Arc::new(Mutex::new(VecDeque::new())), mpsc::channel());
        let kept = bytes.clone();
        std::thread::spawn(move || {
            let (_running, mut buffer) = (running, vec![0; 64 << 10]);
            while let Ok(length @ 1..) = output.read(&mut buffer) {
                if show {
                    let _ = std::io::stderr().write_all(&buffer[..length]);
                }
                let mut kept = kept.lock().unwrap_or_else(PoisonError::into_inner);
                kept.extend(&buffer[..length]);
                let excess = kept.len().saturating_sub(KEPT_BYTES);
                kept.drain(..excess);
            }
        });
        Tail { bytes, ended }
    }

    /// Waits a moment for what is still in the pipe.
    pub fn finish(&self) {
        let _ = self.ended.recv_timeout(Duration::from_secs(1));
    }

    /// The last lines, with a progress bar's redrawing reduced to its last state.
    pub fn lines(&self) -> Vec<String> {
        let bytes: Vec<u8> = self.bytes.lock().unwrap_or_else(PoisonError::into_inner).iter().copied().collect();
        let text = String::from_utf8_lossy(&bytes);
        let text = console::strip_ansi_codes(&text);
        let last_states = text.lines().filter_map(|line| line.split('\r').rfind(|state| !state.trim().is_empty()));
        let lines: Vec<String> = last_states.map(|line| line.chars().take(MAX_LINE_CHARACTERS).collect()).collect();
        lines[lines.len().saturating_sub(LINES_SHOWN)..].to_vec()
    }
}
