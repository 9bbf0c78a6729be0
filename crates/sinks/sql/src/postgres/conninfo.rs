//! Connection strings, the `PG*` variables and the password file, as libpq reads them. No error
//! repeats a value.

use std::fmt;
use std::net::IpAddr;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use offtake_core::text::printable;
use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, TargetSessionAttrs};

use super::parameters::{self, Settings};

const TLS_MODES: [(&str, TlsMode); 6] = [
    ("prefer", TlsMode::Prefer),
    ("disable", TlsMode::Disable),
    ("allow", TlsMode::Allow),
    ("require", TlsMode::Require),
    ("verify-ca", TlsMode::VerifyCa),
    ("verify-full", TlsMode::VerifyFull),
];
const ESCAPE_HINT: &str =
    "; a password that holds any of `@/:?#% ` must be percent-encoded, or given in PGPASSWORD";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TlsMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Clone)]
pub struct ConnectionInfo {
    pub hosts: Vec<(String, u16)>,
    /// For each host, or empty.
    addresses: Vec<IpAddr>,
    pub database: String,
    pub tls_mode: TlsMode,
    user: String,
    base: Config,
    settings: Settings,
    home: Option<PathBuf>,
}

pub fn check_postgres_url(url: &str) -> Result<(), String> {
    ConnectionInfo::new(url, &|_| None).map(drop)
}

impl ConnectionInfo {
    pub fn new(url: &str, variable: &dyn Fn(&str) -> Option<String>) -> Result<Self, String> {
        let mut settings = parse(url)?;
        parameters::complete(&mut settings, variable)?;

        let mut base = Config::new();
        let number = |name: &str, default: u32| {
            settings
                .get(name)
                .map_or(Ok(default), |number| number.parse())
                .map_err(|_| format!("has a `{name}` that is no number"))
        };
        // To libpq, 0 means the system's default.
        let seconds = |name: &str, default| {
            number(name, default)
                .map(|count| (count > 0).then(|| Duration::from_secs(count.into())))
        };
        if let Some(timeout) = seconds("connect_timeout", 10)? {
            base.connect_timeout(timeout);
        }
        base.keepalives(number("keepalives", 1)? != 0);
        if let Some(idle) = seconds("keepalives_idle", 20)? {
            base.keepalives_idle(idle);
        }
        if let Some(interval) = seconds("keepalives_interval", 5)? {
            base.keepalives_interval(interval);
        }
        if let count @ 1.. = number("keepalives_count", 0)? {
            base.keepalives_retries(count);
        }
        if let millis @ 1.. = number("tcp_user_timeout", 60_000)? {
            base.tcp_user_timeout(Duration::from_millis(millis.into()));
        }
        if settings.get("requiressl").is_some_and(|flag| flag == "1") {
            settings.entry("sslmode".into()).or_insert("require".into());
        }
        let addresses = settings.get("hostaddr").cloned().unwrap_or_default();
        let addresses: Result<Vec<IpAddr>, _> = addresses
            .split_terminator(',')
            .map(|address| address.trim().parse())
            .collect();
        let addresses = addresses.map_err(|_| "has a `hostaddr` that is no IP address")?;
        if settings.get("host").is_none_or(|hosts| hosts.is_empty()) && !addresses.is_empty() {
            settings.insert("host".into(), settings["hostaddr"].clone());
        }
        let hosts = hosts(&settings)?;
        if !addresses.is_empty() && addresses.len() != hosts.len() {
            return Err("has a different number of hosts and of addresses in `hostaddr`".into());
        }
        let attributes = [
            ("any", TargetSessionAttrs::Any),
            ("read-write", TargetSessionAttrs::ReadWrite),
            ("primary", TargetSessionAttrs::ReadWrite),
        ];
        base.target_session_attrs(choice(&settings, "target_session_attrs", &attributes)?);
        base.channel_binding(choice(
            &settings,
            "channel_binding",
            &[
                ("prefer", ChannelBinding::Prefer),
                ("disable", ChannelBinding::Disable),
                ("require", ChannelBinding::Require),
            ],
        )?);
        if settings
            .get("sslrootcert")
            .is_some_and(|roots| roots == "system")
        {
            settings
                .entry("sslmode".into())
                .or_insert("verify-full".into());
        }
        let user = settings
            .get("user")
            .cloned()
            .or_else(system_user)
            .or_else(|| variable("USER"))
            .unwrap_or_else(|| "postgres".into());
        Ok(Self {
            hosts,
            addresses,
            database: settings.get("dbname").unwrap_or(&user).clone(),
            tls_mode: choice(&settings, "sslmode", &TLS_MODES)?,
            user,
            base,
            home: variable("HOME").map(PathBuf::from),
            settings,
        })
    }

    pub fn setting(&self, name: &str) -> Option<&str> {
        self.settings.get(name).map(String::as_str)
    }

    /// The file that a setting names, or else `~/.postgresql/DEFAULT` if that exists.
    pub fn file(&self, name: &str, default: &str) -> Option<String> {
        let default = || {
            Some(self.home.as_ref()?.join(".postgresql").join(default)).filter(|path| path.exists())
        };
        self.setting(name)
            .map(str::to_owned)
            .or_else(|| Some(default()?.display().to_string()))
    }

    /// For the host with that index.
    pub fn config(&self, index: usize, application: &str) -> Config {
        let (mut config, (host, port)) = (
            self.base.clone(),
            (&self.hosts[index].0, self.hosts[index].1),
        );
        if let Some(address) = self.addresses.get(index) {
            config.hostaddr(*address);
        }
        config
            .host(host)
            .port(port)
            .user(&self.user)
            .dbname(&self.database)
            .application_name(self.setting("application_name").unwrap_or(application));
        if let Some(options) = self.setting("options") {
            config.options(options);
        }
        if let Some(password) = self
            .setting("password")
            .map(str::to_owned)
            .or_else(|| self.password_from_file(host, port))
        {
            config.password(password);
        }
        config
    }

    /// Read at each connection, so that a password can be rotated under a running pipeline.
    fn password_from_file(&self, host: &str, port: u16) -> Option<String> {
        let path = self
            .setting("passfile")
            .map(PathBuf::from)
            .or_else(|| Some(self.home.as_ref()?.join(".pgpass")))?;
        if std::fs::metadata(&path)
            .ok()
            .filter(|file| file.is_file())?
            .permissions()
            .mode()
            & 0o077
            != 0
        {
            tracing::warn!(
                "the password file {} is passed over because others can read it. Run `chmod 600` \
                 on it",
                path.display()
            );
            return None;
        }
        let wanted = [
            if host.starts_with('/') {
                "localhost"
            } else {
                host
            },
            &port.to_string(),
            &self.database,
            &self.user,
        ];
        find_password(&String::from_utf8_lossy(&std::fs::read(path).ok()?), wanted)
    }
}

impl fmt::Display for ConnectionInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<_> = self
            .hosts
            .iter()
            .map(|(host, port)| format!("{host}:{port}"))
            .collect();
        f.write_str(&printable(&format!(
            "{}/{}",
            hosts.join(","),
            self.database
        )))
    }
}

fn parse(url: &str) -> Result<Settings, String> {
    let url = url.trim();
    if let Some(rest) = url.strip_prefix("jdbc:postgresql:") {
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        let mut settings = match place.strip_prefix("//") {
            Some(place) => from_url(place)?,
            None => from_url(&format!("localhost/{}", place.trim_start_matches('/')))?,
        };
        super::jdbc_url::add_parameters(&mut settings, query)?;
        return Ok(settings);
    }
    match url
        .split_once("://")
        .filter(|(scheme, _)| !scheme.contains('='))
    {
        Some(("postgres" | "postgresql", rest)) => from_url(rest),
        Some(_) => Err("does not start with `postgres://`".into()),
        None => from_pairs(url),
    }
}

/// `url` as a list of `name=value`, with `login` for what it leaves out.
pub fn with_login(url: &str, login: Vec<(&str, String)>) -> Result<String, String> {
    let mut settings = parse(url)?;
    settings.retain(|_, value| !value.is_empty());
    for (name, value) in login {
        settings.entry(name.to_owned()).or_insert(value);
    }
    let pair = |(name, value): (&String, &String)| {
        format!(
            "{name}='{}' ",
            value.replace('\\', "\\\\").replace('\'', "\\'")
        )
    };
    Ok(settings.iter().map(pair).collect())
}

/// The first of `words` is the default.
fn choice<T: Copy>(settings: &Settings, name: &str, words: &[(&str, T)]) -> Result<T, String> {
    let chosen = words.iter().find(|(word, _)| {
        settings
            .get(name)
            .is_none_or(|given| given.eq_ignore_ascii_case(word))
    });
    chosen.map(|&(_, meaning)| meaning).ok_or_else(|| {
        format!(
            "has a `{name}` that is none of {}",
            words
                .iter()
                .map(|(word, _)| *word)
                .collect::<Vec<_>>()
                .join(", ")
        )
    })
}

fn system_user() -> Option<String> {
    let uid = std::fs::metadata("/proc/self").ok()?.uid().to_string();
    let users = std::fs::read_to_string("/etc/passwd").ok()?;
    Some(
        users
            .lines()
            .find(|line| line.split(':').nth(2) == Some(&uid))?
            .split(':')
            .next()?
            .to_owned(),
    )
}

fn hosts(settings: &Settings) -> Result<Vec<(String, u16)>, String> {
    let list = |name: &str| {
        settings
            .get(name)
            .map_or("", String::as_str)
            .split(',')
            .map(str::trim)
            .collect::<Vec<_>>()
    };
    let (hosts, ports) = (list("host"), list("port"));
    if ports.len() != 1 && ports.len() != hosts.len() {
        return Err("has a different number of hosts and ports".into());
    }
    let pair = |(host, port): (&&str, &&str)| {
        let port = if port.is_empty() {
            5432
        } else {
            port.parse()
                .map_err(|_| format!("has a port that is no number{ESCAPE_HINT}"))?
        };
        let has_socket =
            |folder: &&str| Path::new(folder).join(format!(".s.PGSQL.{port}")).exists();
        let host = if host.is_empty() {
            ["/var/run/postgresql", "/tmp"]
                .into_iter()
                .find(has_socket)
                .unwrap_or("localhost")
        } else {
            host
        };
        Ok((host.to_owned(), port))
    };
    hosts.iter().zip(ports.iter().cycle()).map(pair).collect()
}

/// `[user[:password]@][host[:port],...][/database][?name=value&...]`
fn from_url(url: &str) -> Result<Settings, String> {
    let decoded = |text: &str| {
        percent_encoding::percent_decode_str(text)
            .decode_utf8()
            .map(String::from)
            .map_err(|_| format!("has an escape that is not UTF-8{ESCAPE_HINT}"))
    };
    let (authority, rest) = url.split_at(url.find(['/', '?']).unwrap_or(url.len()));
    let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
    // Otherwise the tail of a password would be shown as the database's name.
    if path.contains('@') {
        return Err(format!("has an `@` after the host{ESCAPE_HINT}"));
    }
    let (login, addresses) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let split = |address| {
        str::rsplit_once(address, ':')
            .filter(|_| !address.ends_with(']'))
            .unwrap_or((address, ""))
    };
    let (hosts, ports): (Vec<_>, Vec<_>) = addresses
        .split(',')
        .map(split)
        .map(|(host, port)| (host.trim_matches(['[', ']']), port))
        .unzip();
    let (hosts, ports) = (hosts.join(","), ports.join(","));
    let mut pairs = vec![
        ("user", user),
        ("password", password),
        ("host", &hosts),
        ("port", &ports),
        ("dbname", path.trim_start_matches('/')),
    ];
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair
            .split_once('=')
            .ok_or(format!("has a parameter without a value{ESCAPE_HINT}"))?;
        // Otherwise the name may be part of a password.
        let may_show = !query.contains('@')
            && !pairs[2..]
                .iter()
                .any(|(earlier, _)| earlier.ends_with("password"));
        parameters::check_name(name, may_show)?;
        pairs.push((name, value));
    }
    pairs
        .into_iter()
        .map(|(name, value)| Ok((name.to_owned(), decoded(value)?)))
        .collect()
}

/// `name=value name='quoted value'`
fn from_pairs(text: &str) -> Result<Settings, String> {
    let mut settings = Settings::new();
    let mut rest = text.trim();
    while !rest.is_empty() {
        let (name, after) = rest
            .split_once('=')
            .ok_or("is neither a `postgres://` URL nor a list of `name=value`")?;
        let after = after.trim_start();
        let (value, after) = match after.strip_prefix('\'') {
            Some(quoted) => unescape_until(quoted, |c| c == '\''),
            None => unescape_until(after, char::is_whitespace),
        };
        parameters::check_name(
            name.trim(),
            !settings.keys().any(|earlier| earlier.ends_with("password")),
        )?;
        settings.insert(name.trim().to_owned(), value);
        rest = after.trim_start();
    }
    Ok(settings)
}

/// The text up to the first `ends` without a backslash before it, and what follows that.
fn unescape_until(text: &str, ends: impl Fn(char) -> bool) -> (String, &str) {
    let (mut chars, mut out) = (text.chars(), String::new());
    while let Some(c) = chars.next().filter(|&c| !ends(c)) {
        out.push(if c == '\\' {
            chars.next().unwrap_or(c)
        } else {
            c
        });
    }
    (out, chars.as_str())
}

pub fn find_password(file: &str, wanted: [&str; 4]) -> Option<String> {
    file.trim_start_matches('\u{feff}')
        .lines()
        .filter(|line| !line.starts_with('#'))
        .find_map(|mut line| {
            for wanted in wanted {
                let (field, rest) = unescape_until(line, |c| c == ':');
                line = Some(rest).filter(|_| field == wanted || line.starts_with("*:"))?;
            }
            Some(unescape_until(line, |c| c == ':').0)
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_url_wins_over_the_variables() {
        let variable = |name: &str| {
            [
                ("PGHOST", "env"),
                ("PGPORT", "6"),
                ("PGUSER", "u"),
                ("PGSSLMODE", "require"),
            ]
            .iter()
            .find(|(known, _)| *known == name)
            .map(|(_, value)| value.to_string())
        };
        let info = |url| ConnectionInfo::new(url, &variable).unwrap();
        assert_eq!(info("").to_string(), "env:6/u");
        assert_eq!(
            info("postgresql://a:p%40w@[::1]:1,b/sh%20op?sslmode=disable").to_string(),
            "::1:1,b:5432/sh op"
        );
        assert_eq!(
            info("postgres://a:p@w@h/d").setting("password"),
            Some("p@w")
        );
        assert_eq!(
            info("postgres:///d?host=/run/pg").to_string(),
            "/run/pg:6/d"
        );
        let pairs = info("host = h password='a \\'b' dbname=d");
        assert_eq!(
            (
                pairs.to_string().as_str(),
                pairs.setting("password"),
                pairs.tls_mode
            ),
            ("h:6/d", Some("a 'b"), TlsMode::Require)
        );
    }

    #[test]
    fn each_of_libpqs_parameters_is_honoured_or_refused_by_name() {
        let info =
            |query: &str| ConnectionInfo::new(&format!("postgres://db/shop?{query}"), &|_| None);
        let config = info("keepalives=0&keepalives_count=3&hostaddr=127.0.0.9&gssencmode=disable")
            .unwrap()
            .config(0, "");
        assert_eq!(
            (config.get_keepalives(), config.get_keepalives_retries()),
            (false, Some(3))
        );
        assert_eq!(
            config.get_hostaddrs(),
            ["127.0.0.9".parse::<IpAddr>().unwrap()]
        );
        assert_eq!(info("requiressl=1").unwrap().tls_mode, TlsMode::Require);
        for pair in [
            "gssencmode=require",
            "require_auth=scram-sha-256",
            "requirepeer=x",
            "currentSchema=a",
            "hostaddr=x",
        ] {
            assert!(
                info(pair)
                    .err()
                    .unwrap()
                    .contains(&format!("`{}`", pair.split('=').next().unwrap())),
                "{pair}"
            );
        }
        let refused = ConnectionInfo::new("", &|name| {
            (name == "PGREQUIREAUTH").then(|| "scram-sha-256".into())
        });
        assert!(refused.err().unwrap().contains("PGREQUIREAUTH"));
        assert!(
            !info("password=a&hunter2=b")
                .err()
                .unwrap()
                .contains("hunter2")
        );
    }

    #[test]
    fn no_damage_to_a_url_panics_or_shows_the_password() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..3000 {
            let odd: String = (0..random.usize(..4))
                .map(|_| {
                    random
                        .choice("@/:?#%&=, []1é".chars().collect::<Vec<_>>())
                        .unwrap()
                })
                .collect();
            let url = format!("postgres://me:{odd}hunter2@db:5432/shop?sslmode=require");
            let shown = ConnectionInfo::new(&url, &|_| None)
                .map_or_else(|why| why, |info| info.to_string());
            assert!(!shown.contains("hunter2"), "{url} gives {shown}");
        }
    }

    #[test]
    fn the_first_matching_line_of_a_password_file_counts() {
        let file = "# h:1:d:u:comment\r\nh:2:d:u:other\r\n*:1:d\\:b:u:a\\:b\\\\\r\n*:*:*:*:last";
        assert_eq!(
            find_password(file, ["h", "1", "d:b", "u"]).unwrap(),
            "a:b\\"
        );
        assert_eq!(find_password(file, ["h", "1", "d", "u"]).unwrap(), "last");
    }
}
