//! Hub tokens, and the keys of endpoints and judges. They are encrypted, and kept apart from the log so
//! that they can be erased.

use std::{sync::Arc, time::Duration};

use async_nats::jetstream::stream::Config;
use futures_util::TryStreamExt;
use jiff::Timestamp;
use ring::{
    aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    hkdf::{HKDF_SHA256, Salt},
    rand::{SystemRandom, generate},
};
use tiltyard_domain::{
    failure::{Failure, Fault},
    spec::Secret,
};

use crate::{Service, Unavailable, stream::Stream};

/// Starts what is encrypted. 0.1.0 stored Hub tokens as they were, and none starts with this.
const ENCRYPTED: u8 = 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SecretKind {
    HubToken,
    EndpointKey,
    /// These two are kept under the id of their experiment. An address can have a key in it.
    JudgeUrl,
    JudgeKey,
}

/// Each is kept under the key of its request, since it must be there before the submission is.
#[derive(Clone)]
pub struct Secrets {
    stream: Stream,
    cipher: Arc<Cipher>,
}

impl Secrets {
    pub async fn open(Service { bus, settings, .. }: &Service) -> Result<Self, Unavailable> {
        let config = Config { name: "SECRETS".to_owned(), ..Config::default() };
        let own_key = settings.secrets_key.as_deref().filter(|key| !key.is_empty());
        Ok(Self {
            stream: bus.streams.open(&["secrets.>"], config).await?,
            cipher: Arc::new(Cipher::new(own_key.unwrap_or(&settings.nats.nats_password))),
        })
    }

    /// Erases the one that it replaces.
    pub async fn put(
        &self,
        kind: SecretKind,
        key: &str,
        secret: &Secret,
    ) -> Result<(), Unavailable> {
        let subject = kind.subject(key);
        let replaced = self.stream.last(&subject).await?.map_or(0, |message| message.sequence);
        self.stream.append(subject.clone(), self.cipher.seal(&subject, secret)).await?;
        self.erase_up_to(&subject, replaced).await
    }

    pub async fn get(&self, kind: SecretKind, key: &str) -> Result<Option<Secret>, Failure> {
        let subject = kind.subject(key);
        let Some(message) = self.stream.last(&subject).await? else { return Ok(None) };
        self.cipher.open(&subject, &message.payload).map(Some).ok_or_else(|| kind.unreadable())
    }

    pub async fn erase(&self, kind: SecretKind, key: &str) -> Result<(), Unavailable> {
        self.erase_up_to(&kind.subject(key), u64::MAX).await
    }

    async fn erase_up_to(&self, subject: &str, last: u64) -> Result<(), Unavailable> {
        while let Some(message) =
            self.stream.next(subject, 0).await?.filter(|it| it.sequence <= last)
        {
            self.stream.erase(message.sequence).await?;
        }
        Ok(())
    }

    pub async fn keys_older_than(
        &self,
        kind: SecretKind,
        age: Duration,
    ) -> Result<Vec<String>, Unavailable> {
        let limit = Timestamp::now().as_second() - age.as_secs() as i64;
        let all: Vec<_> = self.stream.read(kind.subject("*"), 0, false).try_collect().await?;
        let old = all.iter().filter(|message| message.time.unix_timestamp() < limit);
        Ok(old.filter_map(|message| Some(message.subject.rsplit_once('.')?.1.to_owned())).collect())
    }
}

impl SecretKind {
    fn subject(self, key: &str) -> String {
        match self {
            Self::HubToken => format!("secrets.{key}"),
            Self::EndpointKey => format!("secrets.endpoint.{key}"),
            Self::JudgeUrl => format!("secrets.judge-url.{key}"),
            Self::JudgeKey => format!("secrets.judge-key.{key}"),
        }
    }

    fn unreadable(self) -> Failure {
        let (what, remedy) = match self {
            Self::HubToken => ("Hub token", "resubmit the model with its token"),
            Self::EndpointKey => {
                ("endpoint's key", "give it again with `tiltyard endpoint set-key`")
            }
            Self::JudgeUrl | Self::JudgeKey => {
                ("judge's key", "run the same `tiltyard compare` again")
            }
        };
        let cause = format!("the {what} was encrypted with another key than this service has");
        let remedy = format!(
            "Every service needs the same TILTYARD_SECRETS_KEY. If that or the password for NATS has changed, {remedy}"
        );
        Failure::new(Fault::Operator, "secret_unreadable", cause, &remedy)
    }
}

/// A secret is bound to its subject, so it cannot be moved to another submission's endpoint.
struct Cipher(LessSafeKey);

impl Cipher {
    fn new(password: &str) -> Self {
        let material = Salt::new(HKDF_SHA256, b"tiltyard secrets").extract(password.as_bytes());
        let key = material.expand(&[], &CHACHA20_POLY1305).expect("one key is within HKDF's limit");
        Self(LessSafeKey::new(UnboundKey::from(key)))
    }

    fn seal(&self, subject: &str, secret: &Secret) -> Vec<u8> {
        let nonce: [u8; NONCE_LEN] =
            generate(&SystemRandom::new()).expect("the system has randomness").expose();
        let mut text = secret.expose().as_bytes().to_vec();
        (self.0.seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::from(subject),
            &mut text,
        ))
        .expect("a secret is short");
        [&[ENCRYPTED][..], &nonce, &text].concat()
    }

    fn open(&self, subject: &str, stored: &[u8]) -> Option<Secret> {
        let parse = |text: &[u8]| Secret::parse(str::from_utf8(text).ok()?).ok()?;
        let Some(sealed) = stored.strip_prefix(&[ENCRYPTED]) else { return parse(stored) };
        let (&nonce, text) = sealed.split_first_chunk()?;
        let (nonce, mut text) = (Nonce::assume_unique_for_key(nonce), text.to_vec());
        parse(self.0.open_in_place(nonce, Aad::from(subject), &mut text).ok()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_opens_only_with_its_key_under_its_subject_and_undamaged() {
        let (cipher, secret) = (Cipher::new("password"), Secret::parse("sk-123").unwrap().unwrap());
        let mut stored = cipher.seal("a", &secret);
        assert!(stored != cipher.seal("a", &secret) && !stored.windows(3).any(|it| it == b"123"));
        assert_eq!(cipher.open("a", &stored), Some(secret));
        assert_eq!(
            [cipher.open("b", &stored), Cipher::new("other").open("a", &stored)],
            [None, None]
        );
        stored[15] ^= 1;
        assert_eq!([cipher.open("a", &stored), cipher.open("a", &stored[..5])], [None, None]);
    }

    #[test]
    fn a_token_that_the_first_release_stored_still_opens() {
        assert_eq!(Cipher::new("password").open("a", b"hf_abc").unwrap().expose(), "hf_abc");
    }
}
