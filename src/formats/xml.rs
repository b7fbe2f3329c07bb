//! The ISMRMRD header as a tree of names and texts, read as leniently as consoles write it.

use std::{borrow::Cow, fmt};

use quick_xml::{Reader, escape::resolve_predefined_entity, events::Event};

use super::{FormatError, error::invalid};

/// Nothing that is used lies deeper than this.
const MAX_DEPTH: usize = 8;
/// An end tag is matched with a start tag at most this far back.
const MAX_UNCLOSED: usize = 64;
/// Elements past this number are passed over, so that a header's size bounds the memory that it takes.
const MAX_ELEMENTS: usize = 1 << 18;

#[derive(Clone, Default)]
pub(super) struct Element {
    /// A [`plain_name`].
    name: String,
    text: String,
    children: Vec<Element>,
}

/// The text may name a patient, so it is never shown.
impl fmt::Debug for Element {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Element").finish_non_exhaustive()
    }
}

/// A name in lower case and without punctuation. MRD v1, MRD v2 and HDF5 then spell each field alike.
pub(super) fn plain_name(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).map(|letter| letter.to_ascii_lowercase()).collect()
}

/// Text that is not UTF-8 is taken for Latin-1, in which each byte is a character.
pub(super) fn decode(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| bytes.iter().map(|&byte| char::from(byte)).collect(), Cow::from)
}

impl Element {
    /// The root of a document. Consoles paste names into theirs unescaped, so a stray `&` or `<` is let pass.
    pub fn parse(xml: &[u8]) -> Result<Self, FormatError> {
        let xml = decode(xml);
        let mut reader = Reader::from_str(&xml);
        let settings = reader.config_mut();
        (settings.allow_dangling_amp, settings.allow_unmatched_ends, settings.check_end_names) = (true, true, false);
        settings.expand_empty_elements = true;
        // The parser's own messages quote the document.
        let malformed = || invalid("the header is not well-formed ISMRMRD XML");
        let (mut open, mut count) = (Vec::<Self>::new(), 0);
        loop {
            let name_of = |name: &[u8]| plain_name(&String::from_utf8_lossy(name));
            let text: Cow<'_, str> = match reader.read_event().map_err(|_| malformed())? {
                // A `<` in a text starts what looks like a tag, which then swallows the text's real end tag.
                Event::Start(tag) if tag.contains(&b'<') => {
                    let swallowed = tag.rsplit(|&byte| byte == b'/' || byte == b':').next().unwrap_or_default();
                    close(&mut open, &name_of(swallowed), &mut count);
                    continue;
                }
                Event::Start(tag) => {
                    open.push(Self { name: name_of(tag.local_name().as_ref()), ..Self::default() });
                    if open.len() > MAX_ELEMENTS { return Err(malformed()) } else { continue }
                }
                Event::End(tag) => match close(&mut open, &name_of(tag.local_name().as_ref()), &mut count) {
                    Some(root) => return Ok(root),
                    None => continue,
                },
                Event::Text(text) => text.decode().unwrap_or_default(),
                Event::CData(text) => text.decode().unwrap_or_default(),
                Event::GeneralRef(reference) => match reference.resolve_char_ref() {
                    Ok(Some(letter)) => letter.to_string().into(),
                    _ => resolve_predefined_entity(&reference.decode().unwrap_or_default()).unwrap_or("?").into(),
                },
                Event::Eof => return Err(malformed()),
                _ => continue,
            };
            if let Some(element) = open.last_mut() {
                element.text += &text;
            }
        }
    }

    /// Every element at a path such as `encoding/trajectory`.
    pub fn all(&self, path: &str) -> Vec<&Self> {
        path.split('/').map(plain_name).fold(vec![self], |parents, name| {
            parents.into_iter().flat_map(|parent| &parent.children).filter(|child| child.name == name).collect()
        })
    }

    /// The text of the first element at a path; empty if there is none.
    pub fn text_at(&self, path: &str) -> &str {
        self.all(path).first().map_or("", |element| element.text())
    }

    pub fn text(&self) -> &str {
        self.text.trim()
    }
}

/// Closes the innermost open element of this name, and any that were left open inside it. Gives the root when it closes.
fn close(open: &mut Vec<Element>, name: &str, count: &mut usize) -> Option<Element> {
    let unclosed = open.iter().rev().take(MAX_UNCLOSED).position(|element| element.name == name)?;
    for _ in 0..=unclosed {
        let (element, depth) = (open.pop()?, open.len());
        let Some(parent) = open.last_mut() else { return Some(element) };
        *count += 1;
        if depth <= MAX_DEPTH && *count <= MAX_ELEMENTS {
            parent.children.push(element);
        }
    }
    None
}
