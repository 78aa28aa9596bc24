//! Finding the parts of a value that JSON would turn into something else.
//!
//! It has one `null` for all of `None`, `()`, NaN and the infinities. So a float that is not finite, and
//! a `Some` around any of these, would come back as `None` or not at all.

use std::fmt;

use serde::ser::{self, Serialize, Serializer};

/// Says what would change, and where. A map's entries are counted, since its keys may be private.
pub(super) fn check(value: &(impl Serialize + ?Sized)) -> Result<(), Unfaithful> {
    value.serialize(Walk::default())
}

#[derive(Debug)]
pub(super) struct Unfaithful {
    place: String,
    why: String,
}

impl fmt::Display for Unfaithful {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.place {
            "" => write!(f, "it is {}", self.why),
            place => write!(f, "`{place}` is {}", self.why),
        }
    }
}

impl std::error::Error for Unfaithful {}

impl ser::Error for Unfaithful {
    fn custom<T: fmt::Display>(why: T) -> Self {
        Self { place: String::new(), why: why.to_string() }
    }
}

#[derive(Default)]
struct Walk {
    is_in_some: bool,
    /// The check has passed this many items of a collection.
    position: usize,
}

type Checked = Result<(), Unfaithful>;

fn part(place: fmt::Arguments<'_>, value: &(impl Serialize + ?Sized)) -> Checked {
    check(value).map_err(|inner| Unfaithful { place: format!("{place}{}", inner.place), ..inner })
}

impl Walk {
    fn null(self) -> Checked {
        let why = "a `Some` of something that JSON has as `null`, and would arrive as `None`";
        if self.is_in_some { Err(ser::Error::custom(why)) } else { Ok(()) }
    }

    fn item(&mut self, value: &(impl Serialize + ?Sized)) -> Checked {
        self.position += 1;
        part(format_args!("[{}]", self.position - 1), value)
    }
}

macro_rules! faithful {
    ($($method:ident($($type:ty),*) -> $ok:ty;)*) => {
        $(fn $method(self, $(_: $type),*) -> Result<$ok, Unfaithful> {
            Ok(Default::default())
        })*
    };
}

type Name = &'static str;

impl Serializer for Walk {
    type Ok = ();
    type Error = Unfaithful;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    faithful! {
        serialize_bool(bool) -> (); serialize_char(char) -> (); serialize_str(&str) -> ();
        serialize_bytes(&[u8]) -> (); serialize_unit_variant(Name, u32, Name) -> ();
        serialize_i8(i8) -> (); serialize_i16(i16) -> (); serialize_i32(i32) -> ();
        serialize_i64(i64) -> (); serialize_i128(i128) -> ();
        serialize_u8(u8) -> (); serialize_u16(u16) -> (); serialize_u32(u32) -> ();
        serialize_u64(u64) -> (); serialize_u128(u128) -> ();
        serialize_seq(Option<usize>) -> Self; serialize_map(Option<usize>) -> Self;
        serialize_tuple(usize) -> Self; serialize_tuple_struct(Name, usize) -> Self;
        serialize_struct(Name, usize) -> Self;
        serialize_tuple_variant(Name, u32, Name, usize) -> Self;
        serialize_struct_variant(Name, u32, Name, usize) -> Self;
    }

    fn serialize_f32(self, number: f32) -> Checked {
        self.serialize_f64(number.into())
    }

    fn serialize_f64(self, number: f64) -> Checked {
        let why = "not finite, and JSON has no such number";
        if number.is_finite() { Ok(()) } else { Err(ser::Error::custom(why)) }
    }

    fn serialize_none(self) -> Checked {
        self.null()
    }

    fn serialize_unit(self) -> Checked {
        self.null()
    }

    fn serialize_unit_struct(self, _: Name) -> Checked {
        self.null()
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Checked {
        value.serialize(Self { is_in_some: true, ..self })
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: Name, value: &T) -> Checked {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: Name,
        _: u32,
        variant: Name,
        value: &T,
    ) -> Checked {
        part(format_args!(".{variant}"), value)
    }
}

macro_rules! collections {
    ($($trait:ident { $($method:item)+ })*) => {
        $(impl ser::$trait for Walk {
            type Ok = ();
            type Error = Unfaithful;

            $($method)+

            fn end(self) -> Checked {
                Ok(())
            }
        })*
    };
}

macro_rules! item {
    ($method:ident) => {
        fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Checked {
            self.item(value)
        }
    };
}

macro_rules! field {
    () => {
        fn serialize_field<T: Serialize + ?Sized>(&mut self, name: Name, value: &T) -> Checked {
            part(format_args!(".{name}"), value)
        }
    };
}

collections! {
    SerializeSeq { item!(serialize_element); }
    SerializeTuple { item!(serialize_element); }
    SerializeTupleStruct { item!(serialize_field); }
    SerializeTupleVariant { item!(serialize_field); }
    SerializeStruct { field!(); }
    SerializeStructVariant { field!(); }
    SerializeMap {
        // JSON itself refuses a key that it cannot hold.
        fn serialize_key<T: Serialize + ?Sized>(&mut self, _: &T) -> Checked {
            Ok(())
        }
        item!(serialize_value);
    }
}
