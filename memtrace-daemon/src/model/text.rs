//! Text from a target, made safe to show.

use std::borrow::Cow;

/// Replaces with a space each character that a terminal would obey instead of showing.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_obeyed =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if text.contains(is_obeyed) { text.replace(is_obeyed, " ").into() } else { text.into() }
}
