//! The configuration file, and its place below variables and flags.

use std::{collections::BTreeSet, fs};

use crate::harness::{
    Cli, Platform, SERVICES, Scratch, assert_in_order, fixture, program, repository, succeed,
};

#[tokio::test]
async fn the_file_has_a_key_for_each_variable_of_each_program_and_the_docs_name_them_all() {
    let services = SERVICES.map(|name| {
        (format!("tiltyard-{name}"), if name == "mkmlizer" { "work --help" } else { "--help" })
    });
    let others = [("tiltyard-predictor", "--help"), ("tiltyard", "submit --help")];
    // These are read before there is a command line, or by no service.
    let mut declared = BTreeSet::from(
        [
            "OTEL_EXPORTER_OTLP_ENDPOINT",
            "TILTYARD_LOG",
            "TILTYARD_LOG_FORMAT",
            "TILTYARD_NATS_SERVER",
        ]
        .map(str::to_owned),
    );
    for (name, arguments) in
        services.into_iter().chain(others.map(|(name, it)| (name.to_owned(), it)))
    {
        let help = succeed(program(&name).args(arguments.split(' '))).await;
        let after_each = help.split("[env:").skip(1);
        declared.extend(
            after_each.map(|rest| rest.trim_start().split(['=', ']']).next().unwrap().to_owned()),
        );
    }
    declared.remove("TILTYARD_CONFIG");
    assert_eq!(declared, tiltyard::all_settings().variables().map(str::to_owned).collect());

    let pages = fs::read_dir(repository("docs")).unwrap().flatten();
    let docs = String::from_iter(pages.filter_map(|page| fs::read_to_string(page.path()).ok()));
    declared.retain(|name| {
        !docs.contains(&format!("`{name}`")) && !docs.contains(&format!("`{name}="))
    });
    assert_eq!(declared, BTreeSet::new());
}

#[tokio::test]
async fn the_file_takes_each_default_that_is_a_number_as_a_number() {
    let mut lines = BTreeSet::new();
    for name in SERVICES.into_iter().chain(["predictor"]) {
        let arguments = if name == "mkmlizer" { &["work", "--help"][..] } else { &["--help"] };
        let help = succeed(program(&format!("tiltyard-{name}")).args(arguments)).await;
        let help = Vec::from_iter(help.split_whitespace()).join(" ");
        lines.extend(help.split("[env: TILTYARD_").skip(1).filter_map(|rest| {
            let (variable, rest) = rest.split_once('=')?;
            let (default, _) = rest.strip_prefix("] [default: ")?.split_once(']')?;
            default
                .parse::<f64>()
                .ok()
                .map(|_| format!("{} = {default}\n", variable.to_lowercase()))
        }));
    }
    assert!(lines.contains("retire_margin = 25\n"), "{lines:?}");
    let scratch = Scratch::new();
    let file = scratch.path("tiltyard.toml");
    fs::write(&file, String::from_iter(lines)).unwrap();
    succeed(program("tiltyard").args(["--config", &file, "completions", "bash"])).await;
}

#[tokio::test]
async fn one_file_serves_every_service_and_a_variable_overrides_it() {
    let scratch = Scratch::new();
    let file = scratch.path("tiltyard.toml");
    fs::write(
        &file,
        "model_bucket = 'from-the-file'\nmodel_quota = 0\n[replicas]\nmin = 2\nmax = 3",
    )
    .unwrap();
    let platform = Platform::start(&[
        ("TILTYARD_CONFIG", &file),
        ("TILTYARD_REPLICAS_MAX", "7"),
        ("TILTYARD_LEESE", "1s"),
    ])
    .await;
    let said = fs::read_to_string(platform.scratch.path("up.log")).unwrap();
    assert_in_order(&said, &["TILTYARD_LEESE is not a setting; did you mean TILTYARD_LEASE?"]);

    let submitted = platform.output(&["submit", &fixture("tiny-llama"), "--wait"]).await;
    assert_in_order(&String::from_utf8_lossy(&submitted.stderr), &["from-the-file"]);
    let pod = platform.json(&["render", "tiny-llama_v1"]).await["spec"]["predictor"].take();
    assert_eq!((pod["minReplicas"].as_u64(), pod["maxReplicas"].as_u64()), (Some(2), Some(7)));
    let (ada, ..) = platform.developer("ada").await;
    assert_in_order(&ada.error(&["submit", "acme/chat"]).await, &["the 0 models"]);
    assert_in_order(&ada.error(&["render", "tiny-llama_v1"]).await, &["for admins alone"]);
}

#[tokio::test]
async fn every_program_refuses_a_file_with_an_unknown_key() {
    let scratch = Scratch::new();
    let file = scratch.path("tiltyard.toml");
    fs::write(&file, "[nats]\nreplica = 3").unwrap();
    for name in SERVICES.into_iter().chain(["predictor"]) {
        let output =
            program(&format!("tiltyard-{name}")).args(["--config", &file]).output().await.unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert_in_order(
            &String::from_utf8_lossy(&output.stderr),
            &[&file, "nats.replica", "did you mean nats_replicas?"],
        );
    }
    assert_in_order(
        &Cli::default().error(&["list", "--config=/no/such.toml"]).await,
        &["cannot use /no/such.toml"],
    );
}
