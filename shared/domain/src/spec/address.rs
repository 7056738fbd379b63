//! The address of a model's page on the Hub, as people copy it from a browser.

const HOSTS: [&str; 3] = ["huggingface.co/", "www.huggingface.co/", "hf.co/"];

/// The repository and the revision in an address. Anything else is returned as it is.
pub(super) fn split(text: &str) -> Result<(&str, Option<String>), String> {
    let bare = ["https://", "http://"].iter().find_map(|scheme| text.strip_prefix(scheme));
    let Some(path) = HOSTS.iter().find_map(|host| bare.unwrap_or(text).strip_prefix(host)) else {
        return Ok((text, None));
    };
    let path = path.split(['?', '#']).next().unwrap_or(path).trim_end_matches('/');
    if let Some((kind @ ("datasets" | "spaces" | "collections"), _)) = path.split_once('/') {
        return Err(format!("is among the Hub's {kind}; give the address of a model"));
    }
    // The oldest models, such as gpt2, have no owner.
    let has_owner = !matches!(path.split('/').nth(1), Some("tree" | "blob" | "resolve" | "commit"));
    let name_end =
        path.match_indices('/').nth(usize::from(has_owner)).map_or(path.len(), |(at, _)| at);
    let (name, page) = path.split_at(name_end);
    let page: Vec<_> = page.split('/').skip(1).collect();
    let revision = match page[..] {
        [] | ["discussions"] => None,
        ["tree", "refs", "pr", number] => Some(format!("refs/pr/{number}")),
        ["tree" | "commit" | "commits", revision] | ["blob" | "resolve", revision, _] => {
            Some(revision.replace("%2F", "/").replace("%2f", "/"))
        }
        _ => {
            return Err(format!(
                "points inside a repository, but a model must be at the top of one; give {name}, \
                 and any branch as the revision"
            ));
        }
    };
    Ok((name.strip_suffix(".git").unwrap_or(name), revision))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn any_page_of_a_model_names_it() {
        for (address, revision) in [
            ("acme/chat-7b", None),
            ("https://huggingface.co/acme/chat-7b/", None),
            ("hf.co/acme/chat-7b.git", None),
            ("https://huggingface.co/acme/chat-7b?library=transformers#usage", None),
            ("https://huggingface.co/acme/chat-7b/tree/v1.1", Some("v1.1")),
            ("https://huggingface.co/acme/chat-7b/tree/refs%2Fpr%2F3", Some("refs/pr/3")),
            ("https://huggingface.co/acme/chat-7b/tree/refs/pr/3", Some("refs/pr/3")),
            ("https://huggingface.co/acme/chat-7b/blob/main/config.json", Some("main")),
        ] {
            assert_eq!(split(address), Ok(("acme/chat-7b", revision.map(str::to_owned))));
        }
        assert_eq!(split("hf.co/gpt2/tree/main"), Ok(("gpt2", Some("main".to_owned()))));
    }

    #[test]
    fn a_subfolder_or_a_data_set_is_not_taken_for_the_model() {
        assert!(
            split("hf.co/acme/chat/tree/main/step-100").unwrap_err().contains("give acme/chat")
        );
        assert!(split("hf.co/datasets/acme/chat").unwrap_err().contains("datasets"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn what_follows_a_name_never_changes_it(rest in "[/?#](tree|blob|refs|pr|[/?#%é.a])*") {
            if let Ok((name, _)) = split(&format!("https://hf.co/acme/chat{rest}")) {
                prop_assert_eq!(name, "acme/chat");
            }
        }
    }
}
