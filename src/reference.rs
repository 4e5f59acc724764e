//! Keeps the reference pages equal to the tables that drive the code. `UPDATE_DOCS=1 cargo test --lib` rewrites them.

/// What precedes the page's first section is written by hand.
fn check(path: &str, sections: &str) {
    let page = std::fs::read_to_string(path).unwrap();
    let due = format!("{}{sections}", page.split("\n## ").next().unwrap());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return std::fs::write(path, due).unwrap();
    }
    assert!(page == due, "{path} is out of date; run: UPDATE_DOCS=1 cargo test --lib");
}

#[test]
fn the_functions_page_is_current() {
    check("docs/functions.md", &crate::expr::functions::reference());
}

#[test]
fn the_options_page_is_current() {
    check("docs/options.md", &crate::job::reference());
}
