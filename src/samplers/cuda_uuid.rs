//! Asks the CUDA driver which GPU an index means. NVML numbers them differently.

use libloading::Library;

const DRIVER: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
const SUCCESS: i32 = 0;

/// The UUID of `cuda:index` in this process, as NVML spells it.
pub fn of_device(index: usize) -> Option<String> {
    let (mut device, mut uuid) = (0, [0u8; 16]);
    // SAFETY: the signatures are those of cuda.h, and the pointers are to live values of the right size.
    let found = unsafe {
        let driver = Library::new(DRIVER).ok()?;
        let init = driver.get::<unsafe extern "system" fn(u32) -> i32>(b"cuInit\0").ok()?;
        let get = driver.get::<unsafe extern "system" fn(*mut i32, i32) -> i32>(b"cuDeviceGet\0").ok()?;
        // Under MIG this first version names the whole GPU, which is what NVML can sample.
        let get_uuid = driver.get::<unsafe extern "system" fn(*mut [u8; 16], i32) -> i32>(b"cuDeviceGetUuid\0").ok()?;
        init(0) == SUCCESS
            && get(&mut device, index.try_into().ok()?) == SUCCESS
            && get_uuid(&mut uuid, device) == SUCCESS
    };
    found.then(|| spell(uuid))
}

fn spell(uuid: [u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(uuid));
    format!("GPU-{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_uuid_is_spelt_as_nvml_does() {
        let uuid = std::array::from_fn(|index| index as u8);
        assert_eq!(super::spell(uuid), "GPU-00010203-0405-0607-0809-0a0b0c0d0e0f");
    }
}
