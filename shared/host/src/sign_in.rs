//! The code in a sign-in link. It proves that whoever made it had the admin token, and does not hold that.

use hmac::{Hmac, KeyInit, Mac};
use jiff::{SignedDuration, Timestamp};
use sha2::Sha256;

pub const VALID_FOR: SignedDuration = SignedDuration::from_hours(24);

pub fn new_code(admin_token: &str, now: Timestamp) -> String {
    let claim =
        format!("{}.{}", uuid::Uuid::new_v4().simple(), now.as_second() + VALID_FOR.as_secs());
    format!("{claim}.{}", hex::encode(signer(admin_token, &claim).finalize().into_bytes()))
}

/// The code's random part, in hex, if it is genuine and has not expired.
pub fn check<'a>(code: &'a str, admin_token: &str, now: Timestamp) -> Option<&'a str> {
    let (claim, signature) = code.rsplit_once('.')?;
    signer(admin_token, claim).verify_slice(&hex::decode(signature).ok()?).ok()?;
    let (random, expiry) = claim.split_once('.')?;
    (now.as_second() < expiry.parse().ok()?).then_some(random)
}

fn signer(admin_token: &str, claim: &str) -> Hmac<Sha256> {
    Hmac::new_from_slice(admin_token.as_bytes()).expect("any key will do").chain_update(claim)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_holds_for_a_day_and_only_as_it_was_made() {
        let (made, second) = (Timestamp::UNIX_EPOCH, SignedDuration::from_secs(1));
        let code = new_code("the token", made);
        assert!(check(&code, "the token", made + VALID_FOR - second).is_some());
        assert_eq!(check(&code, "the token", made + VALID_FOR), None);
        assert_eq!(check(&code, "another", made), None);
        assert_eq!(check(&code.replace(".86400.", ".99999."), "the token", made), None);
    }
}
