//! The gateway against all that OpenAI's published types allow, and through LiteLLM.

use super::gateway::run;
use crate::{gateway::deploy, harness::Platform};

#[tokio::test]
#[ignore = "make interop"]
async fn every_field_of_the_openai_packages_types_is_served_or_refused_by_name_and_litellm_works() {
    let platform = Platform::start(&[]).await;
    let id = deploy(&platform, "m").await;
    run("python", "openai_schema.py", &platform, &[&id]).await;
    run("python", "litellm_client.py", &platform, &[&id]).await;
}
