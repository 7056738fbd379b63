//! From the command line to the command that it names.

use anyhow::{Context, anyhow};
use clap::CommandFactory;
use clap_complete::Shell;
use tiltyard_domain::event::Action;
use tiltyard_host::{config, net::grpc::Clients, process::blocking, settings::DataDirSetting};
use tokio_util::sync::CancellationToken;

use crate::{
    arguments::{Arguments, ClientCommand, Command},
    client::Remote,
    commands::{
        action, arena, backup, chat, compare, demo, doctor, endpoint, export, keys, nats_accounts,
        quantize, rate, report, reward, scores, submit, teardown, up,
    },
    on_demand::{Lifetime, Start, with_platform},
    output::{Output, note, print},
    platform::Kind,
};

pub(crate) async fn run(
    arguments: Arguments,
    all_settings: config::AllSettings,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    let Arguments { command, json, data_dir, remote } = arguments;
    let output = Output { json };
    match command {
        Command::Up { port, tls } => {
            for (name, meant) in all_settings().misspelt_variables() {
                note(&format!("warning: {name} is not a setting; did you mean {meant}?"));
            }
            let kind = Kind::Lasting { http_port: port, tls, trust: remote.trust };
            up::run(&data_dir.resolve()?, kind, &shutdown).await
        }
        Command::Demo(demo) => demo::run(demo, output, &shutdown).await,
        Command::Quantize(quantize) => quantize::run(quantize, output, &shutdown).await,
        Command::Reward(command) => {
            let setting = reward::Setting { remote, data_dir: &data_dir, shutdown: &shutdown };
            reward::run(command, setting, output).await
        }
        Command::Console => up::console(&data_dir.resolve()?, output),
        Command::Backup { target, salvage } => {
            backup::save(target, salvage, &data_dir.resolve()?, &remote.trust, output, &shutdown)
                .await
        }
        Command::Restore { source, enable_keys } => {
            backup::restore(
                source,
                enable_keys,
                &data_dir.resolve()?,
                &remote.trust,
                output,
                &shutdown,
            )
            .await
        }
        Command::Rate(rate) => {
            let work = blocking(move || rate::run(rate, output));
            shutdown.run_until_cancelled(work).await.context("interrupted")?
        }
        Command::NatsAccounts(arguments) => {
            let work = nats_accounts::run(arguments, data_dir.resolve()?, remote.trust);
            shutdown.run_until_cancelled(work).await.unwrap_or(Ok(()))
        }
        Command::Completions { shell } => print_completions(shell),
        Command::Tether(tether) => tether.become_program(),
        Command::Compare(arguments) => {
            let read = shutdown.run_until_cancelled(blocking(move || arguments.read())).await;
            let (request, report) = read.context("interrupted")??;
            let work =
                async |clients: &Clients, _| compare::run(clients, request, report, output).await;
            with_platform(Start::Always, remote, &data_dir, &shutdown, work).await?.context(
                "interrupted; the same command resumes the experiment, which goes on meanwhile if `tiltyard up` is running",
            )
        }
        Command::Client(command) => {
            as_a_client(command, remote, &data_dir, output, &shutdown).await
        }
    }
}

async fn as_a_client(
    command: ClientCommand,
    remote: Remote,
    data_dir: &DataDirSetting,
    output: Output,
    shutdown: &CancellationToken,
) -> anyhow::Result<()> {
    use ClientCommand::*;
    let ends_by_interrupt = matches!(
        command,
        Watch { .. } | Logs { follow: true, .. } | Chat(chat::Chat { message: None, .. })
    );
    let start = match command {
        Experiments(_) | Export(_) | Promote(_) | Teardown(_) => Start::IfThereIsALog,
        _ => Start::Never,
    };
    let work =
        async |clients: &Clients, lifetime| run_client(command, clients, lifetime, output).await;
    match with_platform(start, remote, data_dir, shutdown, work).await? {
        Some(()) => Ok(()),
        None if ends_by_interrupt => Ok(()),
        None => Err(anyhow!(
            "interrupted; the platform goes on with any submission or order that it had accepted, as `tiltyard list` shows"
        )),
    }
}

fn print_completions(shell: Shell) -> anyhow::Result<()> {
    let (mut command, mut script) = (config::with_flag(Arguments::command()), Vec::new());
    clap_complete::generate(shell, &mut command, "tiltyard", &mut script);
    print(String::from_utf8(script)?.trim_end())
}

async fn run_client(
    command: ClientCommand,
    clients: &Clients,
    lifetime: Lifetime,
    output: Output,
) -> anyhow::Result<()> {
    let is_temporary = lifetime == Lifetime::ThisCommand;
    let (client, arena) = (&mut clients.admin(), &mut clients.arena());
    match command {
        ClientCommand::Experiments(which) => compare::list_or_show(clients, which, output).await,
        ClientCommand::Export(arguments) => export::run(client, arguments, output).await,
        ClientCommand::Submit(submit) => submit::submit(client, submit, output).await,
        ClientCommand::Resubmit { id, options } => {
            submit::resubmit(client, id, options, output).await
        }
        ClientCommand::Status { id } => report::status(client, id, output).await,
        ClientCommand::List { limit, before } => {
            report::list(client, limit.get(), before, output).await
        }
        ClientCommand::Leaderboard(page) => arena::leaderboard::run(arena, page, output).await,
        ClientCommand::Promote(choice) => {
            arena::promote::run(arena, choice, output).await?;
            if is_temporary {
                note("`tiltyard up` serves the champion.");
            }
            Ok(())
        }
        ClientCommand::Arena(command) => arena::run(arena, command, output).await,
        ClientCommand::Endpoint(command) => endpoint::run(client, command, output).await,
        ClientCommand::Keys(command) => keys::run(client, command, output).await,
        ClientCommand::Doctor { repair, deep } => doctor::run(client, repair, deep, output).await,
        ClientCommand::Scores { id, samples } => scores::run(client, id, samples, output).await,
        ClientCommand::Render { id } => report::render(client, id, output).await,
        ClientCommand::History { id } => report::history(client, id, output).await,
        ClientCommand::Logs { id, follow } => report::logs(client, id, follow, output).await,
        ClientCommand::Watch { id } => report::watch(client, id, output).await,
        ClientCommand::Chat(chat) => chat::run(client, chat, output).await,
        ClientCommand::Deactivate(order) => {
            action::run(client, Action::Deactivate, order, output).await
        }
        ClientCommand::Redeploy(order) => {
            action::run(client, Action::Redeploy, order, output).await
        }
        ClientCommand::Evaluate(order) => {
            action::run(client, Action::Evaluate, order, output).await
        }
        ClientCommand::Teardown(mut order) => {
            order.options.wait |= is_temporary;
            teardown::run(clients, order, output).await
        }
    }
}
