//! The library's messages name the fields of its structs. Users of the command know them as options.

/// The structs whose fields have options of the same names.
const STRUCTS: [&str; 3] = ["`Layout::", "`ImportOptions::", "`Settings::"];

/// Rewrites `` `Layout::run_twice` `` as `--run-twice`, `` `Layout::shift[0]` = 3 `` as `--shift-rows=3`, and so on.
pub fn with_option_names(message: impl ToString) -> String {
    STRUCTS.iter().fold(message.to_string(), |message, opening| {
        let mut pieces = message.split(opening);
        let start = pieces.next().unwrap_or_default().to_owned();
        pieces.fold(start, |done, piece| match piece.split_once('`') {
            Some((field, rest)) => done + &option(field, rest),
            None => done + opening + piece,
        })
    })
}

/// The option for a field, with the text that follows it.
fn option(field: &str, rest: &str) -> String {
    let name = field.replace("[0]", "-rows").replace("[1]", "-columns").replace('_', "-");
    match rest.strip_prefix(" = ") {
        Some(value) if matches!(field, "scale" | "crop") => format!("--{name} {value}"),
        // These may be negative, and would then look like options themselves.
        Some(value) => format!("--{name}={value}"),
        None => format!("--{name}{rest}"),
    }
}
