//! A request's header fields, as a parser found them.

pub use httparse::Header as Field;

/// The value of every field called `name`, in order.
pub fn values<'a>(fields: &[Field<'a>], name: &str) -> impl DoubleEndedIterator<Item = &'a [u8]> {
    fields.iter().filter(move |field| field.name.eq_ignore_ascii_case(name)).map(|field| field.value)
}

/// Whether an app could take the one name for the other: most tell neither case nor `_` from `-`.
pub fn same_name(one: &[u8], other: &[u8]) -> bool {
    let fold = |byte: &u8| if *byte == b'_' { b'-' } else { byte.to_ascii_lowercase() };
    one.len() == other.len() && one.iter().map(fold).eq(other.iter().map(fold))
}
