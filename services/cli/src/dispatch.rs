//! From the command line to the command that it names.

use anyhow::anyhow;
use clap::CommandFactory;
use clap_complete::Shell;
use tiltyard_domain::event::Action;
use tiltyard_host::{config, net::grpc::Clients};
use tokio_util::sync::CancellationToken;

use crate::{
    arguments::{Arguments, ClientCommand, Command},
    client,
    commands::{
        action, arena, backup,
        chat::{self, Chat},
        demo, doctor, endpoint, keys, nats_accounts, quantize, rate, report, scores, submit, up,
    },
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
            let work = tokio::task::spawn_blocking(move || rate::run(rate, output));
            shutdown.run_until_cancelled(work).await.ok_or_else(|| anyhow!("interrupted"))??
        }
        Command::NatsAccounts(arguments) => {
            let work = nats_accounts::run(arguments, data_dir.resolve()?, remote.trust);
            shutdown.run_until_cancelled(work).await.unwrap_or(Ok(()))
        }
        Command::Completions { shell } => print_completions(shell),
        Command::Tether(tether) => tether.become_program(),
        Command::Client(command) => {
            let ends_by_interrupt = matches!(
                command,
                ClientCommand::Watch { .. }
                    | ClientCommand::Logs { follow: true, .. }
                    | ClientCommand::Chat(Chat { message: None, .. })
            );
            let work = async {
                let (clients, pulse) = client::find(remote, &data_dir).await?;
                tokio::select! {
                    result = run_client(command, &clients, output) => result,
                    silence = pulse.until_lost() => Err(silence),
                }
            };
            match shutdown.run_until_cancelled(work).await {
                Some(result) => result,
                None if ends_by_interrupt => Ok(()),
                None => Err(anyhow!(
                    "interrupted; the platform goes on with any submission or order that it had accepted, as `tiltyard list` shows"
                )),
            }
        }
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
    output: Output,
) -> anyhow::Result<()> {
    let (client, arena) = (&mut clients.admin(), &mut clients.arena());
    match command {
        ClientCommand::Submit(submit) => submit::submit(client, submit, output).await,
        ClientCommand::Resubmit { id, options } => {
            submit::resubmit(client, id, options, output).await
        }
        ClientCommand::Status { id } => report::status(client, id, output).await,
        ClientCommand::List { limit, before } => {
            report::list(client, limit.get(), before, output).await
        }
        ClientCommand::Leaderboard(page) => arena::leaderboard::run(arena, page, output).await,
        ClientCommand::Promote(choice) => arena::promote::run(arena, choice, output).await,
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
        ClientCommand::Teardown(order) => {
            action::run(client, Action::Teardown, order, output).await
        }
    }
}
