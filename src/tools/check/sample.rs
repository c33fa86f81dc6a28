//! Which URLs of a long log to send: those most likely to run different code.

use std::collections::{HashMap, HashSet};

use crate::tools::replay::Request;

/// The distinct requests: first one of each shape, then a second of each, and so on. Within a
/// round the same goes for the first segment of the path, so that a thousand article slugs do not
/// crowd out the rest of the site.
pub fn by_variety(requests: &[Request]) -> Vec<&Request> {
    let mut seen = HashSet::new();
    let mut distinct: Vec<&Request> = requests.iter().filter(|request| seen.insert(*request)).collect();
    let mut shapes = HashMap::new();
    let mut sections = HashMap::new();
    distinct.sort_by_cached_key(|request| {
        let shape = shape(request);
        let section = shape.split(['/', '?']).nth(1).unwrap_or("").to_owned();
        let round = next(shapes.entry(shape).or_default());
        (round, next(sections.entry((round, section)).or_default()))
    });
    distinct
}

fn next(counter: &mut usize) -> usize {
    *counter += 1;
    *counter
}

/// `GET /issues/#?page` for `GET /issues/17?page=2`.
fn shape(request: &Request) -> String {
    let (path, query) = request.target.split_once('?').unwrap_or((&request.target, ""));
    let is_id = |segment: &str| segment.contains(|character: char| character.is_ascii_digit());
    let path: Vec<_> = path.split('/').map(|segment| if is_id(segment) { "#" } else { segment }).collect();
    let names: Vec<_> = query.split('&').filter_map(|pair| pair.split('=').next()).collect();
    format!("{} {}?{}", request.method, path.join("/"), names.join("&"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn order(targets: &str) -> String {
        let request = |target: &str| Request {
            method: "GET".into(),
            target: target.into(),
            host: None,
            secure: false,
            payload: None,
        };
        let requests: Vec<_> = targets.split(' ').map(request).collect();
        by_variety(&requests).iter().map(|request| request.target.as_str()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn one_url_of_each_shape_comes_first() {
        assert_eq!(order("/a/1 /a/1 /a/2 /a/3 /b?q=x /b?q=y /c"), "/a/1 /b?q=x /c /a/2 /b?q=y /a/3");
    }

    #[test]
    fn many_names_under_one_prefix_do_not_crowd_out_the_rest() {
        assert_eq!(order("/blog/x /blog/y /blog/z /shop"), "/blog/x /shop /blog/y /blog/z");
    }
}
