//! The constants that an option takes.

use std::num::NonZero;
use std::time::Duration;

use async_exec_core::{Dst, Misfire, Overlap, format_duration};

#[diagnostic::on_unimplemented(
    message = "an option cannot take a constant of type `{Self}`",
    note = "use a `&str`, a number, a `bool`, a `Duration`, a `Tz`, a `Dst`, an `Overlap` or a `Misfire`"
)]
pub trait Constant {
    fn text(&self) -> String;
}

pub fn constant(value: &impl Constant) -> String {
    value.text()
}

macro_rules! constants {
    ($show:expr => $($type:ty),*) => {
        $(#[diagnostic::do_not_recommend]
        impl Constant for $type {
            fn text(&self) -> String {
                $show(self)
            }
        })*
    };
}

constants!(ToString::to_string => &str, bool, f32, f64, chrono_tz::Tz);
constants!(ToString::to_string => NonZero<u8>, NonZero<u16>, NonZero<u32>, NonZero<u64>, NonZero<usize>);
constants!(ToString::to_string => u8, u16, u32, u64, usize, i8, i16, i32, i64, isize);
constants!(|duration: &Duration| format_duration(*duration) => Duration);
// Choices are read in any case, with or without their underscores.
constants!(|choice| format!("{choice:?}") => Dst, Overlap, Misfire);
