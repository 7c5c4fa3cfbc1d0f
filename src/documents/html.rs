//! Converts HTML to Markdown.

use htmd::element_handler::{HandlerResult, Handlers};
use htmd::{Element, HtmlToMarkdown};

use super::convert;

/// The elements that hold no text for a reader.
const NON_TEXT_TAGS: [&str; 4] = ["script", "style", "svg", "noscript"];
/// The elements around an article, which a site repeats on every page.
const SITE_TAGS: [&str; 6] = ["head", "nav", "footer", "img", "select", "template"];
/// The ARIA roles of the same.
const SITE_ROLES: [&str; 4] = ["navigation", "search", "banner", "contentinfo"];

/// Converts a whole page, with its links.
pub fn page_to_markdown(html: String) -> Result<String, String> {
    convert(move || {
        let converter = HtmlToMarkdown::builder().skip_tags(NON_TEXT_TAGS.into());
        converter
            .build()
            .convert(&html)
            .map_err(|error| error.to_string())
    })
}

/// Converts the article on a page, without the site around it and without addresses.
pub(super) fn article_to_markdown(html: String) -> Result<String, String> {
    let markdown = convert(move || {
        let converter = HtmlToMarkdown::builder()
            .skip_tags([NON_TEXT_TAGS.as_slice(), &SITE_TAGS].concat())
            .add_handler(vec!["div", "header", "aside", "form", "ul"], unless_site)
            .add_handler(vec!["a"], link_text)
            .add_handler(vec!["summary"], question_as_heading);
        converter
            .build()
            .convert(&html)
            .map_err(|error| error.to_string())
    })?;

    if markdown.trim().is_empty() {
        return Err(
            "it has no text; a page that a script fills in must be saved from a browser".into(),
        );
    }
    Ok(markdown)
}

fn unless_site(handlers: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    let is_site = element
        .node
        .attr("role")
        .is_some_and(|role| SITE_ROLES.contains(&&*role));
    if is_site {
        None
    } else {
        handlers.fallback(element)
    }
}

/// Keeps a link's text, unless it is only the mark that links to a heading.
fn link_text(handlers: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    let text = handlers.walk_children_content(element.node, element.context);
    let is_mark = ["¶", "#", "\\#", "§", "🔗"].contains(&text.trim());
    (!is_mark).then(|| text.into())
}

/// Makes a heading of a `<summary>`, which is how pages of questions and answers mark a question.
fn question_as_heading(handlers: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    let text = handlers.walk_children_content(element.node, element.context);
    let words: Vec<_> = text
        .trim()
        .trim_start_matches('#')
        .split_whitespace()
        .collect();
    Some(format!("\n\n###### {}\n\n", words.join(" ")).into())
}
