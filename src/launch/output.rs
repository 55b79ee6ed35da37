//! Keeps the end of what a workload prints, however much that is.

use std::collections::VecDeque;
use std::io::{IsTerminal, Read, Write};
use std::num::NonZeroU16;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use crate::locks::lock;

const KEPT_BYTES: usize = 32 << 10;
const LINES_SHOWN: usize = 20;
const MAX_LINE_CHARACTERS: usize = 400;
/// The screen on which the kept bytes are played. It is wider than a real one, so that a bar's line does not wrap.
const ROWS: NonZeroU16 = NonZeroU16::new(200).unwrap();
const COLUMNS: NonZeroU16 = NonZeroU16::new(1000).unwrap();
/// Plain colours, a visible cursor and a fresh line, which a bar that is killed cannot restore.
const RESTORE_TERMINAL: &[u8] = b"\x1b[0m\x1b[?25h\n";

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
                let mut kept = lock(&kept);
                kept.extend(&buffer[..length]);
                let excess = kept.len().saturating_sub(KEPT_BYTES);
                kept.drain(..excess);
            }
            if show && std::io::stderr().is_terminal() {
                let _ = std::io::stderr().write_all(RESTORE_TERMINAL);
            }
        });
        Tail { bytes, ended }
    }

    /// Waits a moment for what is still in the pipe.
    pub fn finish(&self) {
        let _ = self.ended.recv_timeout(Duration::from_secs(1));
    }

    /// The last lines as a terminal would show them, so a progress bar is in its last state.
    pub fn lines(&self) -> Vec<String> {
        let bytes: Vec<u8> = lock(&self.bytes).iter().copied().collect();
        let mut terminal = vt100::Parser::new(ROWS, COLUMNS, 0);
        terminal.process(String::from_utf8_lossy(&bytes).replace('\n', "\r\n").as_bytes());
        let screen = terminal.screen().contents();
        let written = screen.lines().map(str::trim_end).filter(|line| !line.is_empty());
        let lines: Vec<String> = written.map(|line| line.chars().take(MAX_LINE_CHARACTERS).collect()).collect();
        // torchrun's own account of a failure is long, and comes after the rank's traceback.
        let traceback = lines.iter().position(|line| line.contains("Traceback (most recent call last)"));
        let is_torchruns =
            |line: &String| line.replace(['/', '\\'], ".").contains("torch.distributed.elastic.multiprocessing.api");
        let end = traceback.and_then(|first| Some(first + lines[first..].iter().position(is_torchruns)?));
        let end = end.filter(|&end| !lines[end].trim_start().starts_with("File ")).unwrap_or(lines.len());
        lines[end.saturating_sub(LINES_SHOWN)..end].to_vec()
    }
}

#[cfg(test)]
mod tests {
    use super::Tail;

    fn lines_of(output: String) -> Vec<String> {
        let tail = Tail::follow(std::io::Cursor::new(output), false);
        tail.finish();
        tail.lines()
    }

    #[test]
    fn a_bar_of_several_lines_is_shown_once_and_leaves_room_for_what_came_before() {
        let redraws: String = (1..=50).map(|step| format!("\r\x1b[2K\x1b[1A\x1b[2Kstep {step}\nloss 1")).collect();
        let lines = lines_of(format!("\x1b[31mwarning\x1b[0m\r\nstep 0\nloss 9{redraws}\nValueError\n"));
        assert_eq!(lines, ["warning", "step 50", "loss 1", "ValueError"]);
    }

    #[test]
    fn a_ranks_traceback_is_not_crowded_out_by_torchruns_summary() {
        let rank = "[rank1]: Traceback (most recent call last):\n[rank1]: KeyError: 'label'\n";
        let torchrun = "W0101 torch/distributed/elastic/multiprocessing/api.py:900] Sending process 7 closing signal\n";
        let lines = lines_of(format!("{rank}{torchrun}{}", "  exitcode : 1\n".repeat(30)));
        assert_eq!(lines.last().unwrap(), "[rank1]: KeyError: 'label'");
    }

    #[test]
    fn an_endless_line_is_cut_and_its_successor_kept() {
        let lines = lines_of(format!("{}\nlast", "字".repeat(100_000)));
        assert_eq!((lines.len(), lines[0].chars().count(), lines[1].as_str()), (2, 400, "last"));
    }
}
