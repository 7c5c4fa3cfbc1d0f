//! Converts HTML to Markdown.

use htmd::element_handler::{HandlerResult, Handlers};
use htmd::node::Node;
use htmd::{Element, HtmlToMarkdown};

use super::convert;

/// The elements that hold no text for a reader.
const NON_TEXT_TAGS: [&str; 4] = ["script", "style", "svg", "noscript"];
/// The elements around an article, which a site repeats on every page.
const SITE_TAGS: [&str; 6] = ["head", "nav", "footer", "img", "select", "template"];
/// The ARIA roles of the same.
const SITE_ROLES: [&str; 6] = [
    "navigation",
    "search",
    "banner",
    "contentinfo",
    "dialog",
    "menu",
];
/// The ids and classes that older sites give those parts.
const SITE_NAMES: [&str; 7] = [
    "footer",
    "nav",
    "navbar",
    "sidebar",
    "breadcrumbs",
    "skip-link",
    "cookie-banner",
];
/// The elements that may have such a role or name.
const CONTAINER_TAGS: [&str; 8] = [
    "div", "header", "aside", "section", "details", "form", "ul", "ol",
];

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

/// Converts the article on a page, without the site around it and without addresses. Hidden text
/// is kept, because that is how a page of questions folds its answers away.
pub(super) fn article_to_markdown(html: String) -> Result<String, String> {
    let markdown = convert(move || {
        let converter = HtmlToMarkdown::builder()
            .skip_tags([NON_TEXT_TAGS.as_slice(), &SITE_TAGS].concat())
            .add_handler(CONTAINER_TAGS.into(), unless_site)
            .add_handler(vec!["a"], link_text)
            .add_handler(vec!["button"], button_text)
            .add_handler(vec!["pre"], code_block)
            .add_handler(vec!["tr"], row_on_one_line)
            .add_handler(vec!["summary"], question_as_heading)
            .build();

        let tree = converter
            .html_to_tree(&html)
            .map_err(|error| error.to_string())?;
        let is_main = |node: &Node| node.tag_name() == Some("main") || has_role(node, &["main"]);
        let article = tree.root().find(is_main).unwrap_or(tree.root());
        converter
            .convert(&article)
            .map_err(|error| error.to_string())
    })?;

    if markdown.trim().is_empty() {
        return Err(
            "it has no text; a page that a script fills in must be saved from a browser".into(),
        );
    }

    // A passage is read as it is, where an escape would spoil an address such as `first_last@…`.
    Ok(markdown.replace("\\_", "_"))
}

fn has_role(node: &Node, roles: &[&str]) -> bool {
    node.attr("role")
        .is_some_and(|role| roles.contains(&&*role))
}

fn unless_site(handlers: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    let is_site_name = |name: &str| SITE_NAMES.contains(&name);
    let has_site_name = ["id", "class"]
        .iter()
        .filter_map(|attribute| element.node.attr(attribute))
        .any(|names| names.split_whitespace().any(is_site_name));

    if has_site_name || has_role(element.node, &SITE_ROLES) {
        None
    } else {
        handlers.fallback(element)
    }
}

/// Keeps a link's text, unless it is only a mark, such as the `¶` that links to a heading.
fn link_text(handlers: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    let text = handlers.walk_children_content(element.node, element.context);
    text.contains(char::is_alphanumeric).then(|| text.into())
}

/// Keeps the text of a button only if that unfolds a section, and so is the section's title.
fn button_text(handlers: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    let is_title = element.node.attr("aria-expanded").is_some()
        || text_of(element.node).trim_end().ends_with('?');
    is_title.then(|| {
        handlers
            .walk_children_content(element.node, element.context)
            .into()
    })
}

/// Fences preformatted text, whatever is in it, so that none of its lines is taken for a heading.
fn code_block(_: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    let code = text_of(element.node);
    let longest_run = code.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    Some(format!("\n\n{fence}\n{}\n{fence}\n\n", code.trim_matches('\n')).into())
}

/// Keeps the cells of a row together in a table that has no header. A table that lays out the
/// whole page has longer cells, and stays as it is.
fn row_on_one_line(handlers: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    const MAX_ROW_BYTES: usize = 500;

    let converted = handlers.fallback(element)?;
    if converted.content.len() > MAX_ROW_BYTES || converted.content.trim_start().starts_with('#') {
        return Some(converted);
    }
    let cells = converted
        .content
        .split("\n\n")
        .map(str::trim)
        .filter(|cell| !cell.is_empty());
    Some(format!("\n\n{}\n\n", Vec::from_iter(cells).join(" | ")).into())
}

/// Returns all the text inside a node, apart from that of its buttons.
fn text_of(node: &Node) -> String {
    let mut text = String::new();
    for child in node.children().iter() {
        match child.tag_name() {
            Some("br") => text.push('\n'),
            Some("button") => {}
            Some(_) => text += &text_of(&child),
            None => text += child.text().as_deref().unwrap_or(""),
        }
    }
    text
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
