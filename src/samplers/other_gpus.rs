//! The load of Apple's and AMD's GPUs, which the system gives without root.

use std::path::{Path, PathBuf};
use std::process::Command;

use regex_lite::Regex;

use crate::recording::facts::OtherGpu;
use crate::recording::machine::Gpu;
use crate::recording::usage::GpuReading;

/// Neither system says whose load it is. Some Macs also read 100% at all times.
const BUSY_BEFORE: f64 = 0.5;

pub struct Card {
    pub kind: OtherGpu,
    /// In sysfs. Apple's has none.
    folder: Option<PathBuf>,
    before: GpuReading,
}

impl Card {
    /// Those whose load can be read, and can be put down to a workload that starts now.
    pub fn find_idle() -> Vec<Card> {
        let apple = cfg!(target_os = "macos").then(|| Card::new(OtherGpu::Mps, None));
        apple.into_iter().chain(Card::of_amd(Path::new("/sys/class/drm"))).filter(Card::was_idle).collect()
    }

    fn new(kind: OtherGpu, folder: Option<PathBuf>) -> Card {
        let card = Card { kind, folder, before: GpuReading::default() };
        Card { before: card.read(), ..card }
    }

    fn of_amd(drm: &Path) -> Vec<Card> {
        // The others are a card's connectors, such as `card0-DP-1`, and its render node.
        let is_card = |name: &str| name.strip_prefix("card").is_some_and(|number| number.parse::<u32>().is_ok());
        let entries = drm.read_dir().into_iter().flatten().flatten();
        let cards = entries.filter(|entry| entry.file_name().to_str().is_some_and(is_card));
        let mut folders = Vec::from_iter(cards.map(|entry| entry.path().join("device")));
        folders.sort();
        folders.into_iter().map(|folder| Card::new(OtherGpu::Rocm, Some(folder))).collect()
    }

    fn was_idle(&self) -> bool {
        self.before.utilization.is_some_and(|share| share < BUSY_BEFORE)
    }

    pub fn describe(&self, index: u32, name: &str) -> Gpu {
        Gpu {
            index,
            name: name.into(),
            memory_bytes: self.number("mem_info_vram_total"),
            memory_used_before: self.before.memory_used_bytes,
            ..Gpu::default()
        }
    }

    pub fn read(&self) -> GpuReading {
        let percent = match self.kind {
            OtherGpu::Rocm => self.number("gpu_busy_percent"),
            OtherGpu::Mps => Command::new("/usr/sbin/ioreg")
                .args(["-r", "-d", "1", "-w", "0", "-c", "IOAccelerator"])
                .output()
                .ok()
                .and_then(|output| percent_in_registry(&String::from_utf8_lossy(&output.stdout))),
        };
        GpuReading {
            utilization: percent.map(|percent| percent.min(100) as f64 / 100.0),
            memory_used_bytes: self.number("mem_info_vram_used"),
            ..GpuReading::default()
        }
    }

    fn number(&self, file: &str) -> Option<u64> {
        std::fs::read_to_string(self.folder.as_ref()?.join(file)).ok()?.trim().parse().ok()
    }
}

/// An Intel Mac lists two GPUs, and trains on the busier.
fn percent_in_registry(text: &str) -> Option<u64> {
    let pattern = Regex::new(r#""Device Utilization %"=(\d+)"#).ok()?;
    pattern.captures_iter(text).filter_map(|found| found[1].parse().ok()).max()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_registry_gives_the_load_of_the_busiest_device_and_not_of_its_parts() {
        let registry = r#"
+-o IntelAccelerator  <class IntelAccelerator, id 0x100000512, registered, matched, active, busy 0 (2 ms), retain 29>
    {
      "PerformanceStatistics" = {"Device Unit 0 Utilization %"=99,"Device Utilization % at cur p-state"=98,"Device Utilization %"=4}
    }
+-o AGXAcceleratorG14X  <class AGXAcceleratorG14X, id 0x10000083b, registered, matched, active, busy 0 (61 ms), retain 70>
    {
      "PerformanceStatistics" = {"Tiler Utilization %"=3,"Renderer Utilization %"=97,"Device Utilization %"=95,"In use system memory"=921600}
    }
"#;
        assert_eq!(percent_in_registry(registry), Some(95));
        assert_eq!(percent_in_registry("+-o AppleParavirtGPU\n"), None);
    }

    #[test]
    fn amd_cards_are_read_from_sysfs_unless_they_were_busy_before() {
        let drm = tempfile::tempdir().unwrap();
        let write = |card: &str, file: &str, text: &str| {
            std::fs::create_dir_all(drm.path().join(card).join("device")).unwrap();
            std::fs::write(drm.path().join(card).join("device").join(file), text).unwrap();
        };
        write("card0", "vendor", "0x8086\n");
        for (card, load) in [("card1", "2\n"), ("card1-DP-1", "2\n"), ("renderD128", "2\n"), ("card2", "99\n")] {
            write(card, "gpu_busy_percent", load);
        }
        write("card1", "mem_info_vram_total", "25753026560\n");
        write("card1", "mem_info_vram_used", "27963392\n");
        let cards = Vec::from_iter(Card::of_amd(drm.path()).into_iter().filter(Card::was_idle));
        write("card1", "gpu_busy_percent", "87\n");
        assert_eq!(Vec::from_iter(cards.iter().map(|card| card.read().utilization)), [Some(0.87)]);
        let gpu = cards[0].describe(0, "Radeon");
        assert_eq!((gpu.memory_bytes, gpu.memory_used_before), (Some(25_753_026_560), Some(27_963_392)));
    }
}
