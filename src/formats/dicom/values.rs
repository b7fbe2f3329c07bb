//! Texts and numbers as DICOM allows them.

use dicom_core::VR;

use crate::formats::{FormatError, error::invalid, scale::decimal};

/// A text in the form of its kind of value. `None` if it does not fit, since part of an ID is another ID.
pub(super) fn conforming(text: &str, vr: VR) -> Option<String> {
    let digits = |text: &str, counts: &[usize]| {
        Some(text.replace(['-', ':'], ""))
            .filter(|text| counts.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit()))
    };
    // A backslash would start a second value.
    let line = text.replace(char::is_control, " ").replace('\\', "/");
    // Lengths are counted in characters, however many bytes each takes.
    let fits = |text: &str, most| text.chars().count() <= most;
    let up_to = |most| fits(&line, most).then(|| line.clone());
    match vr {
        VR::UI => is_uid(text).then(|| text.to_owned()),
        _ if text.is_empty() => Some(line),
        VR::DA => digits(text.split(['T', ' ']).next()?.get(..10).unwrap_or(text), &[8])
            .filter(|date| ("01"..="12").contains(&&date[4..6]) && ("01"..="31").contains(&&date[6..])),
        VR::TM => digits(text.split(['.', '+', 'Z']).next()?, &[4, 6]),
        VR::DT => digits(&text.replace(['T', ' '], ""), &[8, 12, 14]),
        VR::AS => digits(text.strip_suffix(['D', 'W', 'M', 'Y'])?, &[3]).and(up_to(4)),
        VR::DS => text.parse().ok().filter(|value: &f64| value.is_finite()).map(decimal),
        VR::IS => text.parse::<i32>().ok().map(|number| number.to_string()),
        VR::CS => up_to(16)
            .map(|code| code.to_ascii_uppercase())
            .filter(|code| code.bytes().all(|byte| byte.is_ascii_alphanumeric() || b" _".contains(&byte))),
        // A name may be given in three scripts.
        VR::PN => (line.split('=').count() <= 3 && line.split('=').all(|name| fits(name, 64))).then(|| line.clone()),
        VR::SH | VR::AE => up_to(16),
        VR::LO => up_to(64),
        VR::ST => up_to(1024),
        VR::LT | VR::UT | VR::UC => up_to(10_240),
        _ => None,
    }
}

/// What [`conforming`] takes.
pub(super) fn expected(vr: VR) -> &'static str {
    match vr {
        VR::UI => "a UID such as 2.25.1234",
        VR::DA => "a date such as 1970-02-28",
        VR::TM => "a time such as 09:30:00",
        VR::DT => "a date and time such as 2027-02-28T09:30:00",
        VR::AS => "an age such as 042Y",
        VR::DS => "a number",
        VR::IS => "a whole number",
        VR::CS => "one of DICOM's codes for it",
        VR::PN => "FAMILY^GIVEN, in up to 64 characters",
        VR::SH | VR::AE => "up to 16 characters",
        VR::LO => "up to 64 characters",
        VR::ST => "up to 1,024 characters",
        VR::LT | VR::UT | VR::UC => "up to 10,240 characters",
        _ => "no text, and only texts can be set",
    }
}

pub(super) fn decimals(values: &[f32]) -> String {
    values.iter().map(|&value| decimal(value.into())).collect::<Vec<_>>().join("\\")
}

fn is_uid(text: &str) -> bool {
    let is_number = |part: &str| {
        part.bytes().all(|byte| byte.is_ascii_digit()) && (part == "0" || part.starts_with(|digit| digit != '0'))
    };
    text.len() <= 64 && ["0.", "1.", "2."].iter().any(|root| text.starts_with(root)) && text.split('.').all(is_number)
}

pub(super) fn random() -> Result<u128, FormatError> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(invalid)?;
    Ok(u128::from_be_bytes(bytes))
}

/// Makes a UUID of these bits. The root 2.25 is set aside for those.
pub(super) fn uid(bits: u128) -> String {
    let mut bytes = bits.to_be_bytes();
    (bytes[6], bytes[8]) = (bytes[6] & 0x0f | 0x40, bytes[8] & 0x3f | 0x80);
    format!("2.25.{}", u128::from_be_bytes(bytes))
}
