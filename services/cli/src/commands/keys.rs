//! `keys`.

use tiltyard_wire::admin::{CreateKeyRequest, EnableKeyRequest, ListKeysRequest, RevokeKeyRequest};

use crate::{
    client::{Client, answer},
    output::{Output, note},
    show,
};

#[derive(clap::Subcommand)]
pub(crate) enum KeysCommand {
    /// Prints a new key, which cannot be shown again
    Create {
        /// The developer whom it stands for
        name: String,
        /// Makes an admin token
        #[arg(long)]
        admin: bool,
    },
    List,
    /// Revokes one key, or all of a developer's
    Revoke {
        #[arg(value_name = "ID|NAME")]
        name: String,
    },
    /// Makes one key valid again after a restore, or all of a developer's
    Enable {
        #[arg(value_name = "ID|NAME")]
        name: String,
    },
}

pub(crate) async fn run(
    client: &mut Client,
    command: KeysCommand,
    output: Output,
) -> anyhow::Result<()> {
    let keys = match command {
        KeysCommand::Create { name, admin } => {
            let created =
                answer(client.create_key(CreateKeyRequest { developer_uid: name, admin }).await)?;
            let id = created.details.as_ref().map_or("", |key| &key.id);
            note(&format!(
                "Keep this key: it cannot be shown again. Its id, and its user name on NATS, is {id}."
            ));
            return output.document(&created, |created| created.key.clone());
        }
        KeysCommand::List => answer(client.list_keys(ListKeysRequest {}).await)?.keys,
        KeysCommand::Enable { name } => {
            answer(client.enable_key(EnableKeyRequest { name }).await)?.keys
        }
        KeysCommand::Revoke { name } => {
            answer(client.revoke_key(RevokeKeyRequest { name }).await)?.keys
        }
    };
    output.document(&keys, |keys| show::keys(keys))
}
