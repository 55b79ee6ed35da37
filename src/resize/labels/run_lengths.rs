//! Scales a mask in COCO's run-length form: the lengths of its runs of 0 and of 1, column by column.

use serde_json::Value;

use crate::resize::raster::{Size, nearest_place};

/// `None` if the runs do not fill a mask of the old size. The result is a list or a string, as the original is.
pub fn scale(counts: &Value, old: Size, new: Size) -> Option<Value> {
    let runs: Vec<i64> = match counts {
        Value::String(packed) => unpack(packed)?,
        _ => counts.as_array()?.iter().map(Value::as_i64).collect::<Option<_>>()?,
    };
    let lengths = runs.iter().map(|run| u32::try_from(*run).ok().map(u64::from)).collect::<Option<Vec<_>>>()?;
    if lengths.iter().sum::<u64>() != u64::from(old.width) * u64::from(old.height) {
        return None;
    }
    let (mut run, mut run_end, mut scaled) = (0, lengths[0], vec![0]);
    for x in 0..new.width as usize {
        let column = nearest_place(x, old.width, new.width) as u64 * u64::from(old.height);
        for y in 0..new.height as usize {
            while column + nearest_place(y, old.height, new.height) as u64 >= run_end {
                run += 1;
                run_end += lengths[run];
            }
            if scaled.len() % 2 == run % 2 {
                scaled.push(0);
            }
            *scaled.last_mut()? += 1;
        }
    }
    Some(if counts.is_string() { pack(&scaled).into() } else { scaled.into() })
}

// In the string each letter has five bits of a signed number, the lowest first, and a bit that says that more follow.
// From the fourth run on, the number is the difference from the run before the last.
const FIRST_LETTER: u8 = b'0';
const MORE: i64 = 0x20;
const SIGN: i64 = 0x10;

fn unpack(packed: &str) -> Option<Vec<i64>> {
    let (mut runs, mut number, mut bits) = (Vec::<i64>::new(), 0, 0);
    for letter in packed.bytes() {
        let piece = i64::from(letter.checked_sub(FIRST_LETTER).filter(|_| bits <= 30)?);
        number |= (piece % MORE) << bits;
        bits += 5;
        if piece & MORE == 0 {
            let signed = if piece & SIGN == 0 { number } else { number - (1 << bits) };
            runs.push(signed + if runs.len() > 2 { runs[runs.len() - 2] } else { 0 });
            (number, bits) = (0, 0);
        }
    }
    Some(runs)
}

fn pack(runs: &[i64]) -> String {
    let mut packed = String::new();
    for (place, run) in runs.iter().enumerate() {
        let mut rest = run - if place > 2 { runs[place - 2] } else { 0 };
        while !(-SIGN..SIGN).contains(&rest) {
            packed.push(char::from(FIRST_LETTER + (rest.rem_euclid(MORE) + MORE) as u8));
            rest >>= 5;
        }
        packed.push(char::from(FIRST_LETTER + rest.rem_euclid(MORE) as u8));
    }
    packed
}
