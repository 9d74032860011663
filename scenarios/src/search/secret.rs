//! Which variables look as if their values must stay out of a file that is passed around.

/// Parts of a name, between underscores or the like.
const WORDS: [&str; 10] =
    ["KEY", "KEYS", "APIKEY", "PASS", "PWD", "PAT", "AUTH", "AUTHORIZATION", "PRIVATE", "JWT"];
/// These give a name away wherever they are in it.
const STEMS: [&str; 7] =
    ["TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIAL", "COOKIE"];

pub(super) fn looks_secret(name: &str, value: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let words: Vec<_> = name.split(|c: char| !c.is_ascii_alphabetic()).collect();
    // P_Keys and Q_Keys are settings of the fabric.
    let is_rdma = |at: usize| words[at] == "KEY" && matches!(words[..at].last(), Some(&"P" | &"Q"));
    let is_telling = |at: usize| WORDS.contains(&words[at]) && !is_rdma(at);
    let has_login = |url: &str| url.split('/').next().is_some_and(|host| host.contains('@'));
    (0..words.len()).any(is_telling)
        || STEMS.iter().any(|stem| name.contains(stem))
        || value.split("://").skip(1).any(has_login)
        || value.contains("PRIVATE KEY")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logins_are_told_from_settings() {
        for name in ["GITHUB_TOKEN", "AWS_ACCESS_KEY_ID", "PGPASSWORD", "db_pass", "KEY2"] {
            assert!(looks_secret(name, "x"), "{name}");
        }
        for name in ["UCX_IB_PKEY", "MY_Q_KEY", "LD_LIBRARY_PATH", "BYPASS", "AUTHOR"] {
            assert!(!looks_secret(name, "x"), "{name}");
        }
        assert!(looks_secret("STORE", "redis://me:hunter2@host1/0"));
        assert!(!looks_secret("STORE", "redis://host1/a@b"));
    }
}
