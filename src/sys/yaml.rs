//! libyaml's parser, which has only a C interface.
//!
//! Config files depend on its leniency: parsers of YAML 1.2 refuse `{access: -}`, `"a"#comment`,
//! and a list in brackets that is indented with tabs.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::slice;

use libyaml_rs as libyaml;

pub struct Parser<'text> {
    /// From `Box::into_raw`: the parser points to itself, so it must not move.
    raw: *mut libyaml::yaml_parser_t,
    text: PhantomData<&'text str>,
}

pub struct Event {
    pub kind: Kind,
    pub line: usize,
    pub anchor: Option<String>,
    pub tag: Option<String>,
}

pub enum Kind {
    TextStart,
    DocumentStart,
    Scalar {
        text: String,
        is_plain: bool,
    },
    Alias(String),
    ListStart,
    MapStart,
    /// Of a list, a map, a document or the whole text.
    End,
}

pub struct SyntaxError {
    pub line: usize,
    pub column: usize,
    pub problem: String,
    /// What was being read, and the line on which it starts.
    pub context: Option<(String, usize)>,
}

impl<'text> Parser<'text> {
    pub fn new(text: &'text str) -> Self {
        let raw = Box::into_raw(Box::<libyaml::yaml_parser_t>::new_uninit()).cast();
        // SAFETY: the first call fills the allocation, and cannot fail. `text` outlives the parser.
        unsafe {
            let _ = libyaml::yaml_parser_initialize(raw);
            libyaml::yaml_parser_set_encoding(raw, libyaml::YAML_UTF8_ENCODING);
            libyaml::yaml_parser_set_input_string(raw, text.as_ptr(), text.len() as u64);
        }
        Self { raw, text: PhantomData }
    }

    /// After the end of the text or an error, every event is an `End`.
    pub fn next_event(&mut self) -> Result<Event, SyntaxError> {
        let mut raw_event = MaybeUninit::uninit();
        // SAFETY: a successful call fills the event, which is copied before it is freed.
        unsafe {
            if libyaml::yaml_parser_parse(self.raw, raw_event.as_mut_ptr()).fail {
                return Err(self.error());
            }
            let event = copy_event(raw_event.assume_init_ref());
            libyaml::yaml_event_delete(raw_event.as_mut_ptr());
            Ok(event)
        }
    }

    fn error(&self) -> SyntaxError {
        // SAFETY: the parser is initialized, and its messages are null or static C strings.
        let (parser, problem, context) = unsafe {
            let parser = &*self.raw;
            (parser, copy_string(parser.problem.cast()), copy_string(parser.context.cast()))
        };
        SyntaxError {
            line: parser.problem_mark.line as usize + 1,
            column: parser.problem_mark.column as usize + 1,
            problem: problem.unwrap_or_default(),
            context: context.map(|context| (context, parser.context_mark.line as usize + 1)),
        }
    }
}

impl Drop for Parser<'_> {
    fn drop(&mut self) {
        // SAFETY: `new` boxed and initialized the parser, and nothing else points to it.
        unsafe {
            libyaml::yaml_parser_delete(self.raw);
            drop(Box::from_raw(self.raw));
        }
    }
}

/// # Safety
/// The parser made the event, which has not been freed.
unsafe fn copy_event(event: &libyaml::yaml_event_t) -> Event {
    let (data, none) = (&event.data, std::ptr::null_mut());
    // SAFETY: the type tells which field of the union is set. A scalar's value is never null.
    unsafe {
        let (kind, anchor, tag) = match event.type_ {
            libyaml::YAML_SCALAR_EVENT => {
                let bytes = slice::from_raw_parts(data.scalar.value, data.scalar.length as usize);
                let text = String::from_utf8_lossy(bytes).into_owned();
                let is_plain = data.scalar.style == libyaml::YAML_PLAIN_SCALAR_STYLE;
                (Kind::Scalar { text, is_plain }, data.scalar.anchor, data.scalar.tag)
            }
            libyaml::YAML_SEQUENCE_START_EVENT => {
                (Kind::ListStart, data.sequence_start.anchor, data.sequence_start.tag)
            }
            libyaml::YAML_MAPPING_START_EVENT => {
                (Kind::MapStart, data.mapping_start.anchor, data.mapping_start.tag)
            }
            libyaml::YAML_ALIAS_EVENT => {
                (Kind::Alias(copy_string(data.alias.anchor).unwrap_or_default()), none, none)
            }
            libyaml::YAML_STREAM_START_EVENT => (Kind::TextStart, none, none),
            libyaml::YAML_DOCUMENT_START_EVENT => (Kind::DocumentStart, none, none),
            _ => (Kind::End, none, none),
        };
        let line = event.start_mark.line as usize + 1;
        Event { kind, line, anchor: copy_string(anchor), tag: copy_string(tag) }
    }
}

/// # Safety
/// `string` is null or a live C string.
unsafe fn copy_string(string: *const u8) -> Option<String> {
    // SAFETY: it is not null here.
    (!string.is_null()).then(|| unsafe { CStr::from_ptr(string.cast()) }.to_string_lossy().into_owned())
}
